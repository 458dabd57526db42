"""Benchmarks. Each runs from the source tree as `python -m benchmarks.NAME`."""
