"""Allocation and drawing."""
