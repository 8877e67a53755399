"""--usage: what a running or finished job uses of what it was given."""
