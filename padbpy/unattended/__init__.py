"""--run: a command, watched for hangs. See docs/unattended.md."""
