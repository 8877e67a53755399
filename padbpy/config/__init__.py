"""Settings, from padb's files, variables and -O. See docs/reference/settings.md."""
