"""Models, trained on one trial's design matrix."""
