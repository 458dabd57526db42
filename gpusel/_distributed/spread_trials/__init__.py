"""Each worker holds the whole table, and runs trials of its own."""
