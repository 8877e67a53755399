"""Readers of an MPI library's state."""
