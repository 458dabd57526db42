"""Readers, which give the values of the caller's table wherever it lives."""
