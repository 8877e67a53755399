"""The MPI call that a thread is in, and its arguments."""
