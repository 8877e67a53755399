"""Unwinding stacks and naming frames, with libdw."""
