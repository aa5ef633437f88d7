"""H2O Deep Learning on letter, as a whole process with its cluster's start.

It prints the time at which the model was saved, and then the model's test accuracy.
"""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

os.environ["DO_NOT_TRACK"] = "1"  # No telemetry. It must precede the import.

import h2o
from h2o.estimators import H2ODeepLearningEstimator

# Annealed SGD gets there in far fewer and cheaper epochs than the default, AdaDelta.
TUNED = {"epochs": 8, "adaptive_rate": False, "rate": 0.03, "rate_annealing": 5e-5}


@contextmanager
def cluster(folder: Path) -> Iterator[None]:
    """One node on loopback. `h2o.init` would join any local cluster, and multicast for others."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (folder / "nodes").write_text(f"127.0.0.1:{port}\n")
    jar = Path(h2o.__file__).with_name("backend") / "bin/h2o.jar"
    java = ["java", "-Xmx4g", "-XX:+UseParallelGC", "-Dsys.ai.h2o.telemetry.disabled=true"]
    flags = {"ip": "127.0.0.1", "web_ip": "127.0.0.1", "port": port, "nthreads": 2}
    flags |= {"flatfile": folder / "nodes", "ice_root": folder, "name": folder.name}
    words = [word for name, value in flags.items() for word in (f"-{name}", str(value))]
    server = subprocess.Popen(
        [*java, "-jar", jar, *words, "-allow_unsupported_java"], stdout=subprocess.DEVNULL
    )
    try:
        deadline = time.monotonic() + 120
        while not answers(port):
            if server.poll() is not None or time.monotonic() > deadline:
                raise SystemExit("H2O's server did not start.")
            time.sleep(0.05)
        h2o.connect(ip="127.0.0.1", port=port, verbose=False, strict_version_check=False)
        h2o.no_progress()
        yield
        h2o.connection().close()
    finally:
        server.kill()
        server.wait()


def answers(port: int) -> bool:
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1) as probe:
        probe.sendall(b"GET /3/Cloud HTTP/1.0\r\n\r\n")
        return b'"consensus":true' in probe.makefile("rb").read()
    return False


def main(train: str, test: str, folder: str, *hidden: str) -> None:
    with cluster(Path(folder)):
        model = H2ODeepLearningEstimator(
            hidden=list(map(int, hidden)),
            shuffle_training_data=True,
            train_samples_per_iteration=0,
            stopping_rounds=0,
            score_training_samples=100,
            variable_importances=False,
            seed=0,
            **TUNED,
        )
        model.train(y=0, training_frame=h2o.import_file(train, header=-1))
        h2o.save_model(model, folder, force=True)
        saved = time.time()
        rows = h2o.import_file(test, header=-1)
        print(saved, (model.predict(rows)["predict"] == rows[0]).mean()[0])


if __name__ == "__main__":
    main(*sys.argv[1:])
