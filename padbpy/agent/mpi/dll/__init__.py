"""Queues through the standard message-queue DLL that an MPI library ships for debuggers."""
