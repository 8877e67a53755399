"""Getting an agent onto each host, and talking to it."""
