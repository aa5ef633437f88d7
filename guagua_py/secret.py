"""Reads a login from a file or a variable. It is never a setting, so it is never copied."""

import os
from pathlib import Path

from guagua_py.errors import InputError


def read_secret(file: str | Path | None, variable: str) -> str | None:
    """Returns `user:password` from the file if one is named, and otherwise from the variable."""
    try:
        secret = Path(file).read_text().strip() if file else os.environ.get(variable)
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read the secret in {file}: {type(error).__name__}.") from None
    if (file or secret) and ":" not in (secret or ""):
        raise InputError(f"The secret in {file or variable} must read user:password.")
    return secret or None
