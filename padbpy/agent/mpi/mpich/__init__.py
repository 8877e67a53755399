"""MPICH 4 and 5, read without symbols or types."""
