"""Measures what training did to a model."""
