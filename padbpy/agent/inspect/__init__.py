"""Reading a node's ranks: stacks, queues and calls, then variables and source lines."""
