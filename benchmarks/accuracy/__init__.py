"""Scores on public data that needs more than one `msbrnn` command: docs/ says how each is cut.

python -m benchmarks.accuracy.NAME DATA WORK, where DATA is laid out as docs/architecture.md says.
"""
