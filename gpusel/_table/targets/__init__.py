"""One class for each kind of target: its reading, objective, residuals and score."""
