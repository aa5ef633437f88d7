"""Turns typed values into JSON and arrays, and back. Their types say how, and never the data.

It knows dataclasses, named tuples, containers, unions, ranges, bytes, arrays, and any class with
`to_json` and `from_json`. Whatever is typed `Any` must be JSON already.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import numpy as np

from guagua_py.wire import Array, Arrays, Json

Bundle = tuple[Json, Arrays]

_PLAIN = Any, bool, int, float, str, NoneType, Json


@dataclass(frozen=True)
class AsBytes:
    """Annotates a type that has a format of its own."""

    write: Callable[[Any], bytes]
    read: Callable[[bytes], Any]


def to_bundle(kind: Any, value: Any) -> Bundle:
    if kind == Bundle:
        return value
    arrays: Arrays = {}
    return {"value": _encoded(kind, value, arrays)}, arrays


def from_bundle(kind: Any, bundle: Bundle) -> Any:
    return bundle if kind == Bundle else _decoded(kind, bundle[0]["value"], bundle[1])


def _encoded(kind: Any, value: Any, arrays: Arrays) -> Any:
    form, parts = _form(kind)
    if form is Any:
        return value.item() if isinstance(value, np.generic) else value
    if form is np.ndarray:
        arrays[name := str(len(arrays))] = value
        return name
    if isinstance(form, AsBytes):
        return _encoded(Array, np.frombuffer(form.write(value), np.uint8), arrays)
    if form is UnionType:
        classes = enumerate(_form(part)[0] for part in parts[:-1])
        place = next((n for n, one in classes if isinstance(value, one)), -1)
        return None if value is None else [place, _encoded(parts[place], value, arrays)]
    if hasattr(form, "from_json"):
        return value.to_json()
    if isinstance(parts, dict):
        return [_encoded(part, getattr(value, name), arrays) for name, part in parts.items()]
    if form is tuple:
        return [_encoded(*pair, arrays) for pair in zip(parts, value, strict=True)]
    items = value if form is list else value.items()
    return list(items) if parts in _PLAIN else [_encoded(parts, one, arrays) for one in items]


def _decoded(kind: Any, content: Any, arrays: Arrays) -> Any:
    form, parts = _form(kind)
    if form is Any:
        return content
    if form is np.ndarray:
        return arrays[content]
    if isinstance(form, AsBytes):
        return form.read(arrays[content].tobytes())
    if form is UnionType:
        return content and _decoded(parts[content[0]], content[1], arrays)
    if hasattr(form, "from_json"):
        return form.from_json(content)
    if isinstance(parts, dict):
        return form(*_decoded(tuple[*parts.values()], content, arrays))  # type: ignore[misc]
    if form is tuple:
        return tuple(_decoded(*pair, arrays) for pair in zip(parts, content, strict=True))
    items = content if parts in _PLAIN else [_decoded(parts, one, arrays) for one in content]
    return items if form is list else form(dict(items))


@cache
def _form(kind: Any) -> tuple[Any, Any]:
    """Returns the class of a type's values, and the types of their parts."""
    origin, parts = get_origin(kind) or kind, get_args(kind)
    if kind in _PLAIN:
        return Any, None
    if kind == Array:
        return np.ndarray, None
    if kind is bytes:
        return AsBytes(bytes, bytes), None
    if kind is range:
        return range, dict.fromkeys(("start", "stop", "step"), int)
    if origin is Annotated:
        return (parts[1], None) if isinstance(parts[1], AsBytes) else _form(parts[0])
    if origin in (Union, UnionType):
        members = [part for part in parts if part is not NoneType]
        return (Any, None) if all(part in _PLAIN for part in members) else (UnionType, members)
    if hasattr(origin, "from_json"):
        return origin, None
    if is_dataclass(origin) or hasattr(origin, "_fields"):
        names = [one.name for one in fields(origin)] if is_dataclass(origin) else origin._fields
        hints = get_type_hints(origin, include_extras=True)
        return origin, {name: hints[name] for name in names}
    if origin is tuple:
        return tuple, parts
    if origin in (list, Sequence):
        return list, parts[0]
    if origin is Counter:
        return Counter, tuple[parts[0], int]  # type: ignore[valid-type]
    if origin in (dict, Mapping):
        return dict, tuple[parts[0], parts[1]]  # type: ignore[valid-type]
    raise TypeError(f"{kind} has no encoding")
