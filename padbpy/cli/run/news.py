"""What the monitor tells the supervisor, a byte at a time, since it may die at any moment."""

IN_HANG_COMMAND = b"("
AFTER_HANG_COMMAND = b")"
ENDING = b"!"  # it is about to end the command
