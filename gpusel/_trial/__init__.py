"""One trial: its rows, its split and its scores."""
