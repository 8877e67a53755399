"""The hang report, as text and as JSON."""

SCHEMA = 1  # of every JSON document
