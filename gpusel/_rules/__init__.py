"""Decision rules: host code that turns outcomes into plans and verdicts."""
