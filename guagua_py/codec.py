"""Turns typed values into JSON and arrays, and back, as their type annotations say.

A dataclass becomes an object with its fields' names, and a field that is absent takes its default.
A class with `to_json` or `from_json` chooses its own form. Whatever is typed `Any` must be JSON.
"""

import base64
import json
import math
import zlib
from abc import ABC
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    NamedTuple,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

import numpy as np

from guagua_py.errors import FormatError
from guagua_py.wire import Array, Arrays, Json

Bundle = tuple[Json, Arrays]

_LONGEST_LIST = 1000
_TAGGED: dict[str, type["Tagged"]] = {}


class Tagged(ABC):
    """A base class whose values are stored with the tag of their own class.

    Stored data can only choose among the subclasses that this process has imported.
    """

    tag: ClassVar[str]
    tag_key: ClassVar[str] = "class"
    noun: ClassVar[str] = "class"
    """The error for an unknown tag uses this word."""

    def __init_subclass__(cls, tag: str | None = None) -> None:
        super().__init_subclass__()
        # A role's process runs the submitter's script under another module name.
        is_script = cls.__module__.startswith("__")
        cls.tag = tag or (cls.__name__ if is_script else f"{cls.__module__}.{cls.__name__}")
        _TAGGED[cls.tag] = cls


@dataclass(frozen=True)
class AsBytes:
    """Annotates a type that has a file format of its own."""

    write: Callable[[Any], bytes]
    read: Callable[[bytes], Any]


def to_json(kind: Any, value: Any, packs: bool = False) -> Any:
    """Compresses any arrays into the JSON. With `packs` it does so for long lists too."""
    return _form(kind).write(value, _Arrays(None, packs))


def from_json(kind: Any, content: Any) -> Any:
    return _form(kind).read(content, _Arrays(None))


def to_bundle(kind: Any, value: Any) -> Bundle:
    """Keeps arrays and long lists beside the JSON, which is the quickest to write and to read."""
    arrays: Arrays = {}
    return {"value": _form(kind).write(value, _Arrays(arrays, True))}, arrays


def from_bundle(kind: Any, bundle: Bundle) -> Any:
    return _form(kind).read(bundle[0]["value"], _Arrays(bundle[1]))


def array_to_json(array: Array) -> Json:
    data = base64.b64encode(zlib.compress(array.tobytes(), 1)).decode()
    return {"type": array.dtype.str, "shape": array.shape, "data": data}


def array_from_json(content: Json) -> Array:
    kind = np.dtype(content["type"])
    size = math.prod(content["shape"]) * kind.itemsize
    data = zlib.decompressobj().decompress(base64.b64decode(content["data"]), size + 1)
    return np.frombuffer(data, kind).reshape(content["shape"])


class _Arrays(NamedTuple):
    """Puts a value's arrays into a bundle or, without one, into the JSON itself."""

    bundled: Arrays | None
    packs: bool = False

    def put(self, array: Array) -> Any:
        if self.bundled is None:
            return array_to_json(array)
        self.bundled[name := str(len(self.bundled))] = array
        return name

    def get(self, content: Any) -> Array:
        return array_from_json(content) if self.bundled is None else self.bundled[content]


class _Form(NamedTuple):
    write: Callable[[Any, _Arrays], Any]
    read: Callable[[Any, _Arrays], Any]


def _write_list(items: Sequence[Any], arrays: _Arrays) -> Any:
    """Floats are slow to print, and texts inside a bundle's JSON would be escaped twice."""
    if not arrays.packs or len(items) <= _LONGEST_LIST:
        return list(items)
    if set(map(type, items)) == {float}:
        return {"packed": arrays.put(np.array(items))}
    return {"packed": arrays.put(np.frombuffer(json.dumps(items).encode(), np.uint8))}


def _read_list(content: Any, arrays: _Arrays) -> Any:
    if not isinstance(content, dict):
        return content
    array = arrays.get(content["packed"])
    return json.loads(array.tobytes()) if array.dtype == np.uint8 else array.tolist()


_PLAIN = _Form(lambda x, _: x.item() if isinstance(x, np.generic) else x, lambda x, _: x)
_PLAIN_LIST = _Form(_write_list, _read_list)
_ARRAY = _Form(lambda x, arrays: arrays.put(x), lambda x, arrays: arrays.get(x))


@cache
def _form(kind: Any) -> _Form:
    origin, parts = get_origin(kind) or kind, get_args(kind)
    if origin in (Any, bool, int, float, str, NoneType, Literal) or is_typeddict(kind):
        return _PLAIN
    if kind == Array:
        return _ARRAY
    if kind is bytes:
        return _form(Annotated[bytes, AsBytes(bytes, bytes)])
    if kind is range:
        return _converted(_PLAIN, lambda x: [x.start, x.stop, x.step], lambda x: range(*x))
    if origin is Annotated and isinstance(own := parts[1], AsBytes):
        return _converted(
            _ARRAY, lambda x: np.frombuffer(own.write(x), np.uint8), lambda x: own.read(x.tobytes())
        )
    if origin is Annotated:
        return _form(parts[0])
    if origin in (Union, UnionType):
        return _union([part for part in parts if part is not NoneType])
    if origin in (list, Sequence):
        return _list(_form(parts[0]))
    if origin is tuple:
        return _converted(_list(_form(parts[0])), list, tuple) if ... in parts else _row(parts)
    if origin in (dict, Mapping):
        return _mapping(*parts)
    if origin is Counter:
        return _converted(_mapping(parts[0], int), dict, Counter)
    if hasattr(origin, "_fields"):
        hints = get_type_hints(origin, include_extras=True)
        return _converted(_row(list(hints.values())), tuple, origin._make)
    return _tagged(origin) if issubclass(origin, Tagged) else _record(origin)


def _converted(form: _Form, to: Callable[[Any], Any], back: Callable[[Any], Any]) -> _Form:
    return _Form(
        lambda value, arrays: form.write(to(value), arrays),
        lambda content, arrays: back(form.read(content, arrays)),
    )


def _list(form: _Form) -> _Form:
    if form is _PLAIN:
        return _PLAIN_LIST
    return _Form(
        lambda items, arrays: [form.write(one, arrays) for one in items],
        lambda items, arrays: [form.read(one, arrays) for one in items],
    )


def _row(kinds: Sequence[Any]) -> _Form:
    forms = list(map(_form, kinds))
    return _Form(
        lambda row, arrays: [f.write(x, arrays) for f, x in zip(forms, row, strict=True)],
        lambda row, arrays: tuple([f.read(x, arrays) for f, x in zip(forms, row, strict=True)]),
    )


def _mapping(keys: Any, values: Any) -> _Form:
    if keys is not str:
        return _converted(_list(_row([keys, values])), dict.items, dict)
    if (form := _form(values)) is _PLAIN:
        return _PLAIN
    return _Form(
        lambda items, arrays: {key: form.write(one, arrays) for key, one in items.items()},
        lambda items, arrays: {key: form.read(one, arrays) for key, one in items.items()},
    )


def _union(kinds: list[Any]) -> _Form:
    """Stores a value after the place of its type, unless the JSON alone can tell that."""
    forms = list(map(_form, kinds))
    classes = [np.ndarray if kind == Array else get_origin(kind) or kind for kind in kinds]
    if {*forms} <= {_PLAIN, _PLAIN_LIST}:
        return _PLAIN

    def write(value: Any, arrays: _Arrays) -> Any:
        place = next(n for n, one in enumerate(classes) if isinstance(value, one))
        return [place, forms[place].write(value, arrays)]

    form = forms[0] if len(forms) == 1 else _Form(write, lambda x, a: forms[x[0]].read(x[1], a))
    return _Form(
        lambda value, arrays: None if value is None else form.write(value, arrays),
        lambda content, arrays: None if content is None else form.read(content, arrays),
    )


def _tagged(base: type[Tagged]) -> _Form:
    def write(value: Tagged, arrays: _Arrays) -> Json:
        return {base.tag_key: type(value).tag, **_record(type(value)).write(value, arrays)}

    def read(content: Json, arrays: _Arrays) -> Any:
        content = dict(content)
        kind = _TAGGED.get(tag := content.pop(base.tag_key))
        if not (kind and issubclass(kind, base)):
            raise FormatError(f"this release knows no {base.noun} {tag!r}. Upgrade guagua-py.")
        return _record(kind).read(content, arrays)

    return _Form(write, read)


@cache
def _record(kind: Any) -> _Form:
    forms: dict[str, _Form] = {}
    if not hasattr(kind, "from_json"):
        hints = get_type_hints(kind, include_extras=True)
        forms = {one.name: _form(hints[one.name]) for one in fields(kind) if one.init}
    nested = [(name, form) for name, form in forms.items() if form is not _PLAIN]

    def write(value: Any, arrays: _Arrays) -> Any:
        if hasattr(value, "to_json"):
            return value.to_json()
        return {name: form.write(getattr(value, name), arrays) for name, form in forms.items()}

    def read(content: Any, arrays: _Arrays) -> Any:
        if hasattr(kind, "from_json"):
            return kind.from_json(content)
        parts = {name: form.read(content[name], arrays) for name, form in nested if name in content}
        return kind(**content | parts)

    return _Form(write, read)
