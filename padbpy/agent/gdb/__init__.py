"""gdb, for parameters and locals, and for stacks where libdw cannot give them."""
