"""Tests every column against each of many outputs, one pair at a time.

docs/methods/many-targets.md has the method.

An *output* is a numeric target, or one class against the rest. `rounds` tests a block of them:

1. `responses` makes of each output what the columns must explain, with any `covariates` taken out.
2. `scan` gives every pair a rough p-value, from one product of all bins with all responses.
3. `exact` gives the promising pairs the tests of a single fit, with their exact tails.
4. Outputs of which strong columns explain much go through these steps again, as residuals.

`dependence` allows for groups and time order in the scan and in the exact tests. `outputs` turns
targets into codes, which is the form in which they come here. `of_target` serves a single fit with
several classes or targets.
"""
