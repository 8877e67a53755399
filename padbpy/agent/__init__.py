"""The program that runs on each node. It imports only `model` and `errors`, and starts fast."""

# Whether this code came over the connection, to a node that cannot see the installation.
SENT = __file__.startswith("/proc/self/fd/")
