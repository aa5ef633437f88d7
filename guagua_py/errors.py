"""The errors that reach a user as one message, without a traceback."""


class GuaguaError(Exception):
    """A failure that its message explains."""

    exit_status = 1


class InputError(GuaguaError, ValueError):
    """Bad settings or bad input."""

    exit_status = 2


class UnreachableError(GuaguaError):
    """ZooKeeper gave no connection in time."""


class FormatError(InputError):
    """Bytes that are not what their format requires."""


def describe(error: BaseException) -> dict[str, str | int]:
    """An error as JSON, so that another process can raise it again with `revive`."""
    if isinstance(error, GuaguaError):
        return {"message": str(error), "status": error.exit_status}
    return {"message": f"{type(error).__name__}: {error}", "status": GuaguaError.exit_status}


def revive(description: dict[str, str | int]) -> GuaguaError:
    kind = InputError if description.get("status") == InputError.exit_status else GuaguaError
    return kind(description.get("message"))
