"""Holds what says how to reach HDFS, without importing its client."""

from dataclasses import dataclass
from typing import Annotated

from guagua_py.secret import read_secret

HDFS_SECRET_VARIABLE = "GUAGUA_HDFS_SECRET"
TOKENS_VARIABLE = "GUAGUA_HDFS_TOKENS"
"""Holds a JSON object: a delegation token for each name node's web address."""


@dataclass(frozen=True)
class HdfsOptions:
    web_address: Annotated[str | None, "hdfs.web.address"]
    user: Annotated[str | None, "hdfs.user"]
    secret_file: Annotated[str | None, "hdfs.secret.file"]
    tls_ca: Annotated[str | None, "hdfs.tls.ca"]
    recovery_timeout: Annotated[float, "recovery.timeout"]

    def secret(self) -> str | None:
        """Returns `user:password` for a gateway, if there is one."""
        return read_secret(self.secret_file, HDFS_SECRET_VARIABLE)
