"""Reading a process without harming it: its memory, images, registers and stacks."""
