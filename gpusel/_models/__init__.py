"""Learners, and from a fitted model to one score for each column."""
