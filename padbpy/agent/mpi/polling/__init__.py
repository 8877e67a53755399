"""Whether a thread is in a loop that only polls MPI."""
