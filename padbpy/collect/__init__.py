"""From a job to its snapshots, by asking one agent on each node."""
