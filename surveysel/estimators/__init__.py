"""Formulas to arrays, and arrays to an estimate with its influence values."""
