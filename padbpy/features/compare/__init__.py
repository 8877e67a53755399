"""--compare: which ranks moved between two snapshot files."""
