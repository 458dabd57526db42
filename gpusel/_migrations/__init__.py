"""The only code that knows of earlier releases.

A stored checkpoint, pickle or JSON file is upgraded here once, as it is loaded, so that all other
code meets only today's form. The files themselves are never rewritten. `tests/release` holds what
each release stored.
"""
