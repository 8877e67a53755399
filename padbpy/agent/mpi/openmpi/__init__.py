"""Open MPI 4 and 5: communicators, and the queues of the ob1 messaging layer."""
