"""Exports and loads models."""
