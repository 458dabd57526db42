"""What each release stored and promised. `make` wrote the files here, and they never change."""
