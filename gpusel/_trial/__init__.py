"""One trial: its rows, its probes, a model, and one score for each column."""
