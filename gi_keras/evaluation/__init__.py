"""Evaluation of fitted models and their explanations on held-out rows."""
