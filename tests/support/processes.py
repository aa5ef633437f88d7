"""`guagua-nn` as a real process, and ways to hurt it."""

import contextlib
import os
import signal
import subprocess
import time

import psutil

from guagua_py import Application, configure
from guagua_py.coordination.protocol.effects import drive, retry
from guagua_py.coordination.protocol.snapshots import latest_iteration
from guagua_py.coordination.protocol.znodes import Znodes
from guagua_py.launch.roles import session
from tests.support.jobs import COMMAND, ROOT, flags

ENDLESS = {"nn.passes": 10**7}


def wait_until(condition, what, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return found


def heed_ctrl_c():
    """A shell's background jobs inherit an ignored SIGINT."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


class Running:
    """Its output goes to a file, so that a test can read it while it runs."""

    def __init__(self, folder, command, settings, *arguments, conf="/dev/null", env=None):
        self.settings, self._log = settings, folder / f"log-{time.monotonic_ns()}"
        (folder / "tmp").mkdir(exist_ok=True)
        with self._log.open("w") as log:
            self.process = psutil.Popen(
                [*COMMAND, command, str(conf), *map(str, arguments), *flags(settings)],
                stdout=log,
                stderr=subprocess.STDOUT,
                cwd=ROOT,
                env=os.environ | {"TMPDIR": str(folder / "tmp")} | (env or {}),
                preexec_fn=heed_ctrl_c,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in (*self.process.children(), self.process):
                if process.name() != "sh":  # A server's guard clears up by itself.
                    process.kill()
        self.process.wait(30)

    @property
    def output(self):
        return self._log.read_text()

    def finish(self, status=0):
        assert self.process.wait(400) == status, self.output
        return self.output

    def role(self, name):
        """The live process of `master 1` or `worker 2`."""

        def find():
            for child in self.process.children():
                with contextlib.suppress(psutil.Error):
                    if child.name() == name.replace(" ", "-") and child.cmdline():
                        return child

        return wait_until(find, name)

    def kill(self, name):
        """Kills a role, and makes sure that the job had not reached its end."""
        self.role(name).kill()
        assert not os.path.exists(self.settings["nn.output"]), f"{name} was killed too late"

    def advance(self, iterations):
        """Returns once that many more iterations are committed."""
        settings = configure(
            Application, {k: v for k, v in self.settings.items() if k.startswith("zk.")}
        )
        znodes = Znodes(self.settings["app.id"])
        with session(settings.with_values({"zk.connect.timeout": "60s"})) as store:

            def latest():
                assert self.process.poll() is None, self.output
                return drive(retry(lambda: latest_iteration(znodes)), store, 60)

            goal = latest() + iterations
            wait_until(lambda: latest() >= goal, f"iteration {goal}")
