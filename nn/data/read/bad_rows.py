"""Counts the rows that cannot be read."""

import logging
from collections.abc import Callable

from guagua_py.errors import InputError

log = logging.getLogger("guagua")

_REPORTED = 10


class BadRows:
    """Logs the first few bad rows, and raises an error at the first one past the allowance."""

    def __init__(self, allowance: int, is_quiet: bool = False) -> None:
        """`is_quiet` is for rows that were read, and logged, before."""
        self.is_quiet = is_quiet
        self.allowance = allowance
        self.count = 0

    def add(self, describe: Callable[[], str]) -> None:
        """Takes the message as a function, since finding a line's number may read the file."""
        self.count += 1
        if self.count > self.allowance:
            spent = f" That is bad row {self.count}; guagua.input.bad.rows allows {self.allowance}."
            raise InputError(describe() + (spent if self.allowance else ""))
        if self.count <= _REPORTED and not self.is_quiet:
            log.warning("Skipped a bad row. %s", describe())


def require_allowed(total: int, allowance: int) -> None:
    """Checks the sum of several readers' counts, each of which had the whole allowance."""
    if total > allowance:
        raise InputError(
            f"The input has at least {total} bad rows, more than guagua.input.bad.rows allows "
            f"({allowance})."
        )


def no_good_rows(path: str, where: str | None) -> InputError:
    condition = f" that meet the condition {where}" if where else ""
    return InputError(f"{path}: the input holds no good data rows{condition}.")


class Tally(BadRows):
    """Counts every bad row, and keeps what is wrong with the first."""

    def __init__(self) -> None:
        super().__init__(0)
        self.first = ""

    def add(self, describe: Callable[[], str]) -> None:
        self.count += 1
        self.first = self.first or describe()
