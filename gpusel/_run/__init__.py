"""A whole run: from its specification and a table to a result."""
