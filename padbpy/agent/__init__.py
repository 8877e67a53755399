"""The program that runs on each node. It imports only `model` and `errors`, and starts fast."""
