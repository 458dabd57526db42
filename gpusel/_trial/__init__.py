"""One trial: the rows that it trains on and holds out, its model, and the scores that result."""
