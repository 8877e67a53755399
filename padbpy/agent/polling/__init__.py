"""Loops in which a program polls MPI, read from its machine code or its Python source."""
