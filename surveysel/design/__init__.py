"""What a design is, and the only code that reads or writes a sample's ``_`` columns."""
