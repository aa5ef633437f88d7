"""Runs MIT's KDC on loopback, for a realm of its own."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from guagua_py.launch.private_zookeeper import free_port

REALM = "GUAGUA.TEST"
_SECONDS = 60


def find_program(name: str) -> str | None:
    return shutil.which(name) or shutil.which(name, path="/usr/sbin")


class Kdc:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        self.conf = folder / "krb5.conf"
        self._folder = folder
        self._port = free_port()
        address = f"127.0.0.1:{self._port}"
        self.conf.write_text(
            f"[libdefaults]\ndefault_realm = {REALM}\nudp_preference_limit = 1\nrdns = false\n"
            "dns_lookup_kdc = false\ndns_lookup_realm = false\ndns_canonicalize_hostname = false\n"
            'qualify_shortname = ""\n'
            f"[kdcdefaults]\nkdc_listen = {address}\nkdc_tcp_listen = {address}\n"
            f"[realms]\n{REALM} = {{\nkdc = {address}\ndatabase_name = {folder}/principals\n"
            f"key_stash_file = {folder}/stash\n}}\n"
            f"[logging]\nkdc = FILE:{folder}/kdc.log\n"
        )
        self._environment = os.environ | dict.fromkeys(
            ("KRB5_CONFIG", "KRB5_KDC_PROFILE"), str(self.conf)
        )
        self._server: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        self._run("kdb5_util", "create", "-s", "-P", "sandbox")
        command = [find_program("krb5kdc") or "krb5kdc", "-n"]
        self._server = subprocess.Popen(command, env=self._environment, stderr=subprocess.DEVNULL)
        deadline = time.monotonic() + _SECONDS
        while time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self._port), 1):
                return
            time.sleep(0.05)
        raise TimeoutError(f"The KDC did not start. See {self._folder}/kdc.log.")

    def keytab(self, *principals: str) -> Path:
        """Creates these principals, and one file with their keys."""
        path = self._folder / f"{principals[0].partition('/')[0]}.keytab"
        for principal in principals:
            self._run("kadmin.local", "addprinc", "-randkey", principal)
            self._run("kadmin.local", "ktadd", "-k", str(path), principal)
        return path

    def log_in(self, principal: str, keytab: Path) -> dict[str, str]:
        """Returns the environment variables of a user who has run kinit."""
        cache = f"FILE:{keytab.with_suffix('.ticket')}"
        self._run("kinit", "-c", cache, "-k", "-t", str(keytab), principal)
        return {"KRB5_CONFIG": str(self.conf), "KRB5CCNAME": cache}

    def stop(self) -> None:
        if self._server:
            self._server.kill()
            self._server.wait(_SECONDS)

    def _run(self, program: str, *arguments: str) -> None:
        command = [find_program(program) or program, *arguments]
        subprocess.run(
            command, env=self._environment, check=True, capture_output=True, timeout=_SECONDS
        )
