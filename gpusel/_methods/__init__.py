"""The selection methods: each one's rule over the outcomes of trials, and what it asks of a run.

The rules work on small NumPy arrays on the host, and never train a model themselves.
"""
