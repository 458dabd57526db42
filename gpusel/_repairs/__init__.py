"""Repairs of a table that need its target: copied rows, and text with many levels."""
