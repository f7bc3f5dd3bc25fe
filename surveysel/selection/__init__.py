"""Diagnosing and correcting selection bias."""
