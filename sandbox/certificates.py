"""Makes a self-signed certificate for a Java server on localhost."""

import subprocess
from pathlib import Path

from guagua_py.launch.private_zookeeper import find_java
from sandbox.hdfs import START_SECONDS


def make_certificate(store: Path, alias: str, password: str, pem: Path) -> None:
    """Writes the key to a Java key store, and the certificate to a file for clients."""
    keytool = Path(find_java() or "").resolve().with_name("keytool")
    common = ["-keystore", str(store), "-storepass", password, "-alias", alias]
    create = "-genkeypair -keyalg RSA -storetype JKS -dname CN=localhost -ext SAN=dns:localhost"
    store.parent.mkdir(parents=True, exist_ok=True)
    for arguments in (
        [*create.split(), "-keypass", password],
        ["-exportcert", "-rfc", "-file", str(pem)],
    ):
        command = [str(keytool), *arguments, *common]
        subprocess.run(command, check=True, capture_output=True, timeout=START_SECONDS)
