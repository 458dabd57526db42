"""Judges a selection by running it again."""
