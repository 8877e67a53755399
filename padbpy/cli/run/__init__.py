"""--run: a command, watched for hangs."""
