"""`select_each`: many targets on one table. Its tests are in `_screens/pairs`."""
