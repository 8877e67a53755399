"""Text for a terminal: writing it safely, and one table, one wrap and one cut."""
