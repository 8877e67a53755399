"""Measuring what a job uses on this node."""
