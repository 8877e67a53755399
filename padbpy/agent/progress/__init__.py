"""Watching ranks, to see which of them get anywhere."""
