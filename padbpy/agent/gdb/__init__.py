"""Driving gdb, for variables and for stacks that padbpy's own unwinder cannot give."""
