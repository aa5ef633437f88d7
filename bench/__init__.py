"""Benchmarks. Run one with `python -m bench.NAME`; docs/performance.md has their figures."""
