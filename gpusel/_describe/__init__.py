"""What a user is told beside the decisions: effects, correlations and warnings."""
