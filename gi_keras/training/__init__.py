"""The losses, rows that are encoded once, and the estimators' training loop."""
