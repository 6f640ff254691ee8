"""Scoring a model through the same code that `predict` runs."""
