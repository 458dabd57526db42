"""Direct tests of columns against the target. Unlike in a tree, no column can hide another.

`stages` defines the screens and runs them in turn, on the `state` that they share. They draw on:

- `rows`, whose sums add up over blocks and workers, and `scores`, `residuals`, `boosted` and
  `response`, which make of the target what columns are tested against;
- `column_tests`, which gives each column's `histograms` the tests in `alternatives` and `scans`;
- `shadows`, `pools`, `group_tails` and `contrasts`, which correct those tests where rows are
  dependent;
- `interactions`, which searches combinations of columns, and lists those that act together;
- `pairs`, which tests each class or target by itself, and also serves `select_each`;
- `tails`, which gives p-values that hold even where a few rows carry a statistic.

`shortlist` picks the columns that go on to the trials, `nuisance` finds those that only seem to be
related to the target, and `conditional` tests what a column adds to others, with the help of
`known`, `projection`, `covariance`, `conditional_rows` and `conditional_windows`. What it gains is
measured by `conditional_gains` and `known_trees`.
"""
