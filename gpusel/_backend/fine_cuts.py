"""What the fine cuts of a column of numbers are. Both backends' `find_cuts` follow this.

They are the cuts of the finest of the `GRIDS` of even bins, together with the *landmarks*, which
keep what even bins would blur:

- The tails are cut 3, 9, 27, ... distinct values from each end. A sample of a larger table is also
  cut one value from each end, as that value stands for many rows.
- The outermost values get a bin each if they are repeated, as codes such as -9 and 999 are.
- So do the *spikes*: the values that are most frequent, beyond the rarer of their two neighbours.

Each bin has a *mark*: a byte of flags, which tell what its lower edge is a cut of. So a coarser
set of cuts is a choice of flags, and its codes are a recoding of the fine ones.

kernels/binning.cu repeats the numbers in this file.
"""

# In place of a column's number of bins, this asks `find_cuts` for the fine cuts.
FINE = 255

# The cuts of each grid are among those of the next. A grid's number of bins is also its flag.
COARSEST_GRID = 16
FINEST_GRID = 128
GRIDS = (16, 32, 64, 128)
EVERY_GRID = sum(GRIDS)  # The mark of each cut of a column that has no fine cuts.
LANDMARK = 1
ONE_VALUE = 2  # This flag is of the bin itself: as far as the sample tells, its rows are all equal.

# The following numbers change answers. They are judgements, which tests/table/test_fine_bins.py
# guards. Together they allow under 70 landmarks, so that a byte holds all codes.

# Whatever the size of a tail, some cut lies within a factor of 1.7 of it.
TAIL_GROWTH = 3
# The tail cuts end at 1/24 of the distinct values, shortly before the first of 16 even bins does.
TAIL_DIVISOR = 24
# So many values at each end may be codes. Credit bureaus' special codes run from -1 to -9.
OUTERMOST_VALUES = 9
MAX_SPIKES = 8
# Pairs of equal values come by chance: 65,536 normal draws in float32 have dozens.
MIN_REPEATS = 3
