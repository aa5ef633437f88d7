"""An iterative master/worker framework that speaks Java Guagua's ZooKeeper protocol."""

from guagua_py.api import Application, Listener, Master, Plan, Result, Step, Worker
from guagua_py.config import Key, Settings
from guagua_py.errors import GuaguaError, InputError
from guagua_py.launch import configure, run_job

__all__ = [
    "Application",
    "GuaguaError",
    "InputError",
    "Key",
    "Listener",
    "Master",
    "Plan",
    "Result",
    "Settings",
    "Step",
    "Worker",
    "configure",
    "run_job",
]
