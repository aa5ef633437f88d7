"""Runs HDFS as companies do, with two NameNodes, Kerberos, and HTTPS only."""

import os
import shutil
import socket
import time
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from guagua_py.launch.private_zookeeper import free_port
from guagua_py.storage.hadoop_conf import write_site
from sandbox.certificates import make_certificate
from sandbox.hdfs import DATA_NODE, NAME_NODE, START_SECONDS, Hdfs
from sandbox.kerberos import REALM, Kdc

SERVICE = "company"
NODES = ("nn1", "nn2")
TOKEN_SECONDS = 30
"""A token that is not renewed dies this soon."""
_PASSWORD = "sandbox"
_ADMIN = "org.apache.hadoop.hdfs.tools.DFSHAAdmin"


class SecuredHdfs(Hdfs):
    def __init__(self, folder: Path, kdc: Kdc) -> None:
        super().__init__(folder)
        self.certificate = folder / "authority.pem"
        self._kdc = kdc
        self.active = NODES[0]
        self.java_flag = f"-Djava.security.krb5.conf={kdc.conf}"
        self._java.insert(0, self.java_flag)
        self._ports = {node: free_port() for node in NODES}
        keytab = kdc.keytab("hdfs/localhost", "HTTP/localhost")
        self._superuser = kdc.log_in("hdfs/localhost", keytab)
        self._core |= {
            "fs.defaultFS": f"hdfs://{SERVICE}",
            "hadoop.security.authentication": "kerberos",
            "hadoop.http.authentication.type": "kerberos",
            "hadoop.http.authentication.kerberos.principal": f"HTTP/localhost@{REALM}",
            "hadoop.http.authentication.kerberos.keytab": keytab,
            "hadoop.http.filter.initializers": "",
        }
        del self._site["dfs.namenode.http-address"]
        self._site |= self._security(keytab) | self._availability()
        self._write_conf()
        (self.conf / "hadoop-metrics2.properties").write_text("*.period=1\n")
        self._make_certificate()

    @property
    def standby(self) -> str:
        return NODES[self.active == NODES[0]]

    def address_of(self, node: str) -> str:
        address = str(self._site[f"dfs.namenode.https-address.{SERVICE}.{node}"])
        return f"https://localhost:{address.rpartition(':')[2]}"

    def start(self) -> None:
        self.run(f"-Dnode={NODES[0]}", NAME_NODE, "-format", "-nonInteractive")
        shutil.copytree(self._folder / NODES[0], self._folder / NODES[1])
        self._start(DATA_NODE, f"-Dnode={NODES[0]}")
        for node in NODES:
            self._start(NAME_NODE, f"-Dnode={node}", name=node)
        self._activate()
        self.shell("-chmod", "1777", "/")

    def fail_over(self) -> None:
        """Kills the active NameNode, makes the other active, and starts the first as standby."""
        self.servers[self.active].stop()
        self.active = self.standby
        self._activate()
        self._start(NAME_NODE, f"-Dnode={self.standby}", name=self.standby)
        self._await(self.standby)

    def set_observer(self, on: bool) -> None:
        self._await(self.standby)
        self.run(_ADMIN, "-transitionToObserver" if on else "-transitionToStandby", self.standby)

    def shell(self, *arguments: str) -> None:
        """Runs `hdfs dfs` as the superuser."""
        self.run("org.apache.hadoop.fs.FsShell", *arguments)

    def run(self, *arguments: str) -> None:
        with patch.dict(os.environ, self._superuser):
            super().run(*arguments)

    def _activate(self) -> None:
        self._await(self.active)
        self.run(_ADMIN, "-transitionToActive", "--forceactive", self.active)  # The other is dead.

    def _await(self, node: str) -> None:
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self._ports[node]), 1):
                return
            time.sleep(0.1)
        raise TimeoutError(f"The NameNode did not start. See {self._folder}/{node}.log.")

    def _security(self, keytab: Path) -> dict[str, object]:
        site: dict[str, object] = {
            "dfs.http.policy": "HTTPS_ONLY",
            "dfs.datanode.hostname": "localhost",
            "dfs.datanode.https.address": "127.0.0.1:0",
            "dfs.block.access.token.enable": "true",
            "dfs.data.transfer.protection": "authentication",
            "dfs.web.authentication.kerberos.principal": f"HTTP/localhost@{REALM}",
            "dfs.web.authentication.kerberos.keytab": keytab,
            "dfs.namenode.delegation.token.renew-interval": TOKEN_SECONDS * 1000,
        }
        for server in ("namenode", "datanode"):
            site[f"dfs.{server}.kerberos.principal"] = f"hdfs/localhost@{REALM}"
            site[f"dfs.{server}.keytab.file"] = keytab
        return site

    def _availability(self) -> dict[str, object]:
        (self._folder / "edits").mkdir()
        site: dict[str, object] = {
            "dfs.nameservices": SERVICE,
            f"dfs.ha.namenodes.{SERVICE}": ",".join(NODES),
            "dfs.ha.namenode.id": "${node}",  # Each server has it as a system property.
            "dfs.namenode.name.dir": f"file://{self._folder}/${{node}}",
            "dfs.namenode.shared.edits.dir": (self._folder / "edits").as_uri(),
            "dfs.client.failover.sleep.max.millis": 1000,
            f"dfs.client.failover.proxy.provider.{SERVICE}": (
                "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider"
            ),
        }
        for node, port in self._ports.items():
            site[f"dfs.namenode.rpc-address.{SERVICE}.{node}"] = f"${{master.host}}:{port}"
            for kind in ("http", "https"):
                key = f"dfs.namenode.{kind}-address.{SERVICE}.{node}"
                site[key] = f"${{master.host}}:{free_port()}"
        return site

    def _write_conf(self) -> None:
        """Writes a site with a variable and an include, which our client too must understand."""
        write_site(self.conf / "core-site.xml", self._core | {"master.host": "localhost"})
        write_site(self.conf / "included.xml", self._site)
        (self.conf / "hdfs-site.xml").write_text(
            '<configuration xmlns:xi="http://www.w3.org/2001/XInclude">'
            f'<xi:include href="{self.conf}/included.xml"/></configuration>'
        )

    def _make_certificate(self) -> None:
        make_certificate(store := self._folder / "keys.jks", "hdfs", _PASSWORD, self.certificate)
        for side in ("server", "client"):
            site = {
                f"ssl.{side}.{kind}.{name}": value
                for kind in ("keystore", "truststore")
                for name, value in {"location": store, "password": _PASSWORD}.items()
            }
            site[f"ssl.{side}.keystore.keypassword"] = _PASSWORD
            write_site(self.conf / f"ssl-{side}.xml", site)
