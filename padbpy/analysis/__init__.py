"""Pure functions that draw conclusions from a snapshot."""
