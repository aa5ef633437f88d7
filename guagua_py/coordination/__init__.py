"""Coordinates a job's roles through Java Guagua's protocol.

Each layer imports only those before it: `store`, `link`, `protocol`, `direct` and `admin`.
"""
