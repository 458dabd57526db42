"""Finds the columns that act together, and names the sets.

`shapes` says how each column may take part, and `packing` turns that into bits. `scanner` goes
through combinations of those, and `search` settles which, within the `budget`. The best ones get a
table of `cells`, which serves two questions:

- Does a column add to its partners? `members` tests that, for the selection.
- Does the set add to its parts? `listing` tests that, with its `joint_effects`, against a `model`
  of the columns' `main_effects` on the scale of the target's `links`.
"""
