"""Builds XML as a tree, so that no text of the user's can become markup."""

import re
from typing import Any
from xml.etree.ElementTree import Element, indent, tostring

from guagua_py.errors import InputError

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def element(tag: str, *children: Element, text: Any = None, **attributes: Any) -> Element:
    node = Element(tag, {key: _spelt(value) for key, value in attributes.items()})
    node.extend(children)
    node.text = None if text is None else _spelt(text)
    return node


def serialize(root: Element) -> bytes:
    indent(root, " ")
    # A parser would read a bare carriage return as a line feed.
    return tostring(root, "UTF-8", xml_declaration=True).replace(b"\r", b"&#13;") + b"\n"


def _spelt(value: Any) -> str:
    if isinstance(value, str) and _NOT_XML.search(value):
        raise InputError(f"PMML cannot hold {value[:60]!r}: XML has no such control character.")
    return str(value)
