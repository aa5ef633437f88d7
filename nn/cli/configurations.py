"""Writes .properties files: the advice of `init`, and a configuration that a study amends."""

import sys
import textwrap
from argparse import Namespace
from collections.abc import Iterator

import javaproperties

from guagua_py.config import PREFIX, Settings
from guagua_py.errors import InputError
from guagua_py.storage import Storage
from guagua_py.values import quoted
from guagua_py.wire import Json
from nn.cli.console import shown
from nn.cli.models import given_settings
from nn.tools.column_types import Advice
from nn.tools.init import advise

_WIDTH = 100


def init(arguments: Namespace) -> None:
    given, output = given_settings(arguments), arguments.output
    storage = Storage(given)
    if output and storage.status(output):
        raise InputError(f"{output} exists, and init overwrites nothing. Name another file.")
    is_one = "," in arguments.input and storage.status(arguments.input)
    paths = [arguments.input] if is_one else arguments.input
    settings = given.with_values({"input.dir": paths, "input.label": arguments.label})
    if not settings["input.dir"] or not settings["input.label"]:
        raise InputError("INPUT and --label must not be empty.")
    advice = advise(settings, settings["input.dir"])
    text = "\n".join(_lines(advice)) + "\n"
    for warning in advice.warnings:
        print(f"warning: {shown(warning)}", file=sys.stderr)
    for hint in advice.hints:
        print(shown(hint), file=sys.stderr)
    if output:
        storage.replace(output, text.encode())
        print(f"Configuration: {output}")
    else:
        sys.stdout.buffer.write(text.encode())


def _lines(advice: Advice) -> Iterator[str]:
    yield from comment(
        f"Guessed by guagua-nn init from {advice.basis}. Review it, then run guagua-nn train on it."
    )
    for key, text in {entry.key: entry.text for entry in advice.settings.entries}.items():
        if key.removeprefix(PREFIX) not in advice.guesses:
            yield _given(key, text)
    for key, (value, reason) in advice.guesses.items():
        yield from ("", *comment(reason), setting(PREFIX + key, value))
    for note in (*advice.notes, *advice.hints):
        yield from ("", *comment(f"Note: {note}"))


def amended(text: str, settings: Settings, values: Json, reason: str) -> str:
    """Returns a configuration with its comments, the `-D` settings, and then these values."""
    flags = {entry.key: entry.text for entry in settings.entries if entry.origin == "-D"}
    added = {PREFIX + key: value for key, value in values.items()}
    kept = (
        element.source
        for element in javaproperties.parse(text)
        if getattr(element, "key", None) not in flags | added
    )
    lines = [
        "".join(kept).rstrip("\r\n"),
        "",
        *(_given(*x) for x in flags.items() if x[0] not in added),
    ]
    lines += [*comment(reason), *(setting(key, value) for key, value in added.items())]
    return "\n".join(lines) + "\n"


def _given(key: str, text: str) -> str:
    return f"{javaproperties.escape(key)}={escaped(text)}"


def comment(text: str) -> list[str]:
    lines = (part for line in text.splitlines() for part in textwrap.wrap(line, _WIDTH - 2))
    return [f"# {shown(line)}" for line in lines]


def setting(key: str, value: object) -> str:
    if isinstance(value, bool):
        return f"{key}={str(value).lower()}"
    if not isinstance(value, list):
        names = {"\t": "tab", " ": "space", "\\": "backslash"}
        return f"{key}={escaped(names.get(str(value), str(value)))}"
    lines = [f"{key}="]
    for item in map(escaped, map(quoted, value)):
        if lines[-1].endswith(",") and len(lines[-1] + item) > _WIDTH - 2:
            lines.append("    ")
        lines[-1] += f"{item},"
    return "\\\n".join(lines).removesuffix(",")


def escaped(text: str) -> str:
    """Escapes only a value that needs it, so that `<=50K` and `hdfs://` stay readable."""
    is_plain = text.isprintable() and "\\" not in text and not text.startswith(" ")
    return text if is_plain else javaproperties.escape(text)
