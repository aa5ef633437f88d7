"""Where the ZooKeeper secret comes from. It is never a setting, so it is never copied."""

import os
from pathlib import Path

from guagua_py.config import Settings
from guagua_py.errors import InputError

SECRET_VARIABLE = "GUAGUA_ZK_SECRET"


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "guagua-py"


def private_secret_file(servers: str) -> Path:
    """Holds a private ZooKeeper's secret while it runs, so that its owner can `inspect` it."""
    return (
        cache_folder()
        / "private"
        / servers.replace("localhost", "127.0.0.1").replace("/", "_")[:200]
    )


def find_secret(settings: Settings) -> str | None:
    """`user:password`, or None for Java's open znodes."""
    private = private_secret_file(settings["zk.servers"])
    source = private if os.path.isfile(private) else settings["zk.secret.file"]
    try:
        secret = Path(source).read_text().strip() if source else os.environ.get(SECRET_VARIABLE)
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read the secret in {source}: {type(error).__name__}.") from None
    if (source or secret) and ":" not in (secret or ""):
        raise InputError(f"The secret in {source or SECRET_VARIABLE} must read user:password.")
    return secret or None
