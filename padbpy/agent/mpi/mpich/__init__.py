"""MPICH and its descendants, such as Intel MPI, MVAPICH and Cray MPICH, without symbols or types.

Variables, pools and communicators are found by their shape in the live process. Requests need a
layout, which `padbpy --learn-mpi` makes by watching known operations.
"""
