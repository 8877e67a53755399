"""Choosing the one process that is each rank."""
