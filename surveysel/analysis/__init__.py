"""The functions that users call for tables and models."""
