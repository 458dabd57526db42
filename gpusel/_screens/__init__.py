"""Direct tests of columns against the target. Unlike in a tree, no column can hide another.

`stages` defines the screens and runs them in turn, on the `state` that they share. They draw on:

- `histograms`, which tests single columns, and `shadows`, which corrects those tests where rows
  are dependent;
- `shapes`, `partner_search` and `products`, which test columns in pairs and triples;
- `boosted`, which takes what trees can fit off the target;
- `tails`, which gives p-values that hold even where a few rows carry a statistic.

`shortlist` picks the columns that go on to the trials, `nuisance` finds those that only seem to be
related to the target, and `conditional` tests what a column adds to others, with the help of
`known`, `projection` and `covariance`.
"""
