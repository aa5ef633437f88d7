"""Starts a job's roles, as threads, as processes, or one at a time for another scheduler."""

from guagua_py.launch.submit import configure, run_job

__all__ = ["configure", "run_job"]
