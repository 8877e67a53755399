"""The MPI call that each thread is in, and its arguments."""
