"""Sampling a node's ranks by the clock. See docs/internals/profile.md."""
