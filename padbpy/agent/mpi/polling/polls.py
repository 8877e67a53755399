"""MPI's polls, and what each gives back when it fails."""

from __future__ import annotations


class Busy(Exception):
    """The loop works, can end by itself, or cannot be followed."""
