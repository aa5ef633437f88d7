"""Starts a job's roles, as threads, as processes, or one at a time for another scheduler."""
