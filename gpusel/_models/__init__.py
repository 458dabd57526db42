"""The learners that trials train, and the ways to get a score for each column from a model."""
