"""Measures each column by itself, overall and period by period.

docs/methods/periods.md has the method.

- `profile` makes one pass over the table, and gives all the measures. Start reading there.
- `sample` chooses the rows of that pass, and takes the histograms.
- `responses` turns the target into the vectors that are summed by bin.
- `gini` and `divergence` turn such sums into the gini, the information value and the PSI.
- `verdicts` tells from a column's ginis whether it has faded or reversed.
"""
