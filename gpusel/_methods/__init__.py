"""One file for each method: its rule over outcomes, and what it asks of the learner. Host code."""
