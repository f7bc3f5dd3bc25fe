"""Weighting steps, and replicate weights."""
