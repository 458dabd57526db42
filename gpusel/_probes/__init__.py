"""Makes the probes: columns that are known to be useless, which the real ones must beat.

Most are shadows, which are shuffled copies of real columns. `structure` measures which shuffle
suits each column, `draws` makes the maps of rows that do the shuffling, and `design` writes the
real columns and the probes into the matrix that a model is trained on.
"""
