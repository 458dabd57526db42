"""From a fitted model to one score per column."""
