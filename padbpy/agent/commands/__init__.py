"""Finding the command that a job's script is running."""
