"""The program that runs on each node. It needs only the standard library, and starts fast."""
