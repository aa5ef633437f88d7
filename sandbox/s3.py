"""Runs MinIO, a real S3 server, on loopback."""

import os
import secrets
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from pyarrow import fs

from sandbox.ports import reserved_port

BUCKET = "warehouse"
START_SECONDS = 60
# The shell's input ends with this process, however that dies.
_GUARD = '"$@" </dev/null & read -r _; kill -9 $!; wait'


class S3:
    def __init__(self, folder: Path) -> None:
        self._folder, self.port = folder, reserved_port()
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "sandbox",
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }
        """With these, and no other `AWS_` variable, the SDK asks nobody but this server."""

    def start(self) -> None:
        """Returns once `BUCKET` exists. This process must have `variables` by now."""
        user, password = (
            self.variables[f"AWS_{n}"] for n in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY")
        )
        own = {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password, "HOME": str(self._folder)}
        own |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
        command = ["minio", "server", "--address", f"127.0.0.1:{self.port}", self._folder / "data"]
        with (log := self._folder / "log").open("wb") as output:
            self._guard = subprocess.Popen(
                ["/bin/sh", "-c", _GUARD, "guard", *command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=os.environ | own,
                start_new_session=True,
            )
        self.client = fs.S3FileSystem(
            access_key=user,
            secret_key=password,
            region=self.variables["AWS_REGION"],
            endpoint_override=self.variables["AWS_ENDPOINT_URL"],
            allow_bucket_creation=True,
            allow_delayed_open=True,
        )
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline:
            with suppress(OSError):
                return self.client.create_dir(BUCKET)
            time.sleep(0.1)
        raise TimeoutError(f"MinIO did not start: {log.read_text()[-1000:]}")

    def stop(self) -> None:
        self._guard.communicate(timeout=30)
