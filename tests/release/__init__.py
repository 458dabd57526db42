"""What release 0.1.0 stored and promised. `make` wrote the files here, and they never change."""
