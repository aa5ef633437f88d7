"""Runs roles, and other work, as Spark tasks. `tasks.py` alone imports pyspark."""
