"""Snapshot files. docs/reference/snapshots.md describes the format and its limits."""
