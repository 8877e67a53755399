"""--check: whether padbpy can work here, and what to change if not."""
