"""Linearised and replicate variance."""
