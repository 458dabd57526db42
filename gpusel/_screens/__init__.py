"""Tests without trees, which no other column can starve of splits."""
