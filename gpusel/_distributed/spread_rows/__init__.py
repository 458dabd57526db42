"""Each worker holds a share of the rows, and all run each trial together."""
