"""The x86-64 processor."""
