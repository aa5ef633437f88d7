"""Reads settings from a .properties file and -D flags, checks them, and makes typed options.

Each field of a class of options names its key, whose default stays in the table of keys:

    @dataclass(frozen=True)
    class RetryOptions:
        limit: Annotated[int, "restart.limit"]
        timeout: Annotated[float, "recovery.timeout"]
        has_servers: Annotated[bool, Given("zk.servers")]

A duration becomes seconds. A field without a key is a further class of options.
"""

import difflib
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar, get_args, get_origin, get_type_hints

from guagua_py.errors import InputError, file_error
from guagua_py.values import DURATION, Kind, joined

PREFIX = "guagua."
MAX_FILE_BYTES = 4 << 20

T = TypeVar("T")


@dataclass(frozen=True)
class Key:
    name: str
    """The name leaves out the `guagua.` prefix."""
    kind: Kind
    default: Any
    help: str
    operational: bool = False
    """This is true if the key cannot change the result, so that a resumed job may change it."""


@dataclass(frozen=True)
class Entry:
    key: str
    text: str
    origin: str


class Settings:
    """Gives typed values by key name, without the prefix: `settings["worker.number"]`."""

    def __init__(
        self, keys: Iterable[Key], entries: Iterable[Entry], defaults: Mapping[str, Any] = {}
    ) -> None:
        self.keys = {key.name: key for key in keys}
        self.entries = list(entries)
        self._defaults = dict(defaults)
        self._given = {
            entry.key.removeprefix(PREFIX): self._parse(entry)
            for entry in self.entries
            if self._is_ours(entry)
        }

    def __getitem__(self, name: str) -> Any:
        value = self._given.get(name)
        return self._defaults.get(name, self.keys[name].default) if value is None else value

    def is_given(self, name: str) -> bool:
        return self._given.get(name) is not None

    def required(self, name: str) -> Any:
        if not self[name]:
            raise InputError(f"{PREFIX}{name} is not set. {self.keys[name].help}")
        return self[name]

    def seconds(self, name: str) -> float:
        return float(self[name]) / 1000

    def with_defaults(self, defaults: Mapping[str, Any]) -> Self:
        """Replaces the defaults of some keys. What the user gave still wins."""
        return type(self)(self.keys.values(), self.entries, self._defaults | dict(defaults))

    def with_values(self, values: Mapping[str, Any]) -> Self:
        entries = [*self.entries, *entries_from(values)]
        return type(self)(self.keys.values(), entries, self._defaults)

    def decisive(self) -> dict[str, Any]:
        """Returns the values that can change a job's result."""
        return {name: self[name] for name, key in self.keys.items() if not key.operational}

    def _is_ours(self, entry: Entry) -> bool:
        if entry.key.startswith(PREFIX) and entry.key.removeprefix(PREFIX) in self.keys:
            return True
        # Hadoop's own keys may share the file, so a foreign key is refused only if it is close.
        name = entry.key.lower()
        ours = name.startswith(PREFIX)
        for guess in (name.removeprefix(PREFIX), name.partition(".")[2]):
            near = difflib.get_close_matches(guess[:200], self.keys, 1, 0 if ours else 0.9)
            if near and not name.startswith("spark."):
                raise InputError(
                    f"{entry.origin}: unknown key {entry.key}; "
                    f"the nearest known key is {PREFIX}{near[0]}."
                )
        return False

    def _parse(self, entry: Entry) -> Any:
        kind = self.keys[entry.key.removeprefix(PREFIX)].kind
        try:
            return kind.parse(entry.text) if entry.text else None
        except ValueError:
            raise InputError(
                f"{entry.origin}: {entry.key} is {entry.text!r}, but must be {kind.expected}."
            ) from None


def entries_from(values: Mapping[str, Any]) -> list[Entry]:
    """Returns entries for settings given in Python. The prefix is optional."""
    return [
        Entry(
            name if name.startswith((PREFIX, "spark.")) else PREFIX + name,
            joined(value) if isinstance(value, list | tuple) else str(value),
            "settings",
        )
        for name, value in values.items()
        if value is not None
    ]


def read_entries(path: str | None, flags: Sequence[str] = ()) -> list[Entry]:
    """Returns the entries of a .properties file, then those of `-D key=value` flags."""
    entries = _read_file(path) if path else []
    for flag in flags:
        key, equals, text = flag.partition("=")
        if not equals:
            raise InputError(f"-D {flag}: expected key=value.")
        entries.append(Entry(key.strip(), text, "-D"))
    return entries


def _read_file(path: str) -> list[Entry]:
    import javaproperties  # It is slow to import, and the roles read no file.

    entries, line = [], 1
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
        if len(text) > MAX_FILE_BYTES:
            raise InputError(f"{path} is over {MAX_FILE_BYTES >> 20} MiB: not a settings file.")
        for element in javaproperties.parse(text):
            if isinstance(element, javaproperties.KeyValue):
                entries.append(Entry(element.key, element.value, f"{path}, line {line}"))
            line += element.source.count("\n")
    except OSError as error:
        raise file_error(error, f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from error
    except javaproperties.InvalidUEscapeError as error:
        raise InputError(f"{path}, line {line}: {error}. Write a backslash as \\\\.") from error
    return entries


def read_secret(file: str | Path | None, variable: str) -> str | None:
    """Returns `user:password` from the file if one is named, and otherwise from the variable."""
    try:
        secret = Path(file).read_text().strip() if file else os.environ.get(variable)
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read the secret in {file}: {type(error).__name__}.") from None
    if (file or secret) and ":" not in (secret or ""):
        raise InputError(f"The secret in {file or variable} must read user:password.")
    return secret or None


@dataclass(frozen=True)
class Given:
    """Marks a field that says whether the user set this key."""

    key: str


def read_options(kind: type[T], settings: Settings) -> T:
    hints = get_type_hints(kind, include_extras=True)
    return kind(**{name: _value(hint, settings) for name, hint in hints.items()})


def _value(hint: Any, settings: Settings) -> Any:
    if get_origin(hint) is not Annotated:
        return read_options(hint, settings)
    key = get_args(hint)[1]
    if isinstance(key, Given):
        return settings.is_given(key.key)
    is_duration = settings.keys[key].kind is DURATION and settings[key] is not None
    return settings.seconds(key) if is_duration else settings[key]
