"""The caller's data, converted once."""
