"""What a shadow is made of: the structure of the rows, maps of them, and the design matrix."""
