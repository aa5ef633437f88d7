"""Benchmarks. `python -m bench` races us against our peers, and `python -m bench.NAME` runs one
of the others. docs/performance.md has their figures."""
