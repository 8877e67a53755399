"""--learn-mpi: finding where a build of the MPICH family keeps its requests' fields.

A probe program makes known operations. `observe` copies the requests that they leave, `fit` finds
the places that hold the known values in all of them, and `check` has the real reader read others.
"""
