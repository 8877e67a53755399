"""Masking secrets and redacting. It imports only `model`, so agents use it too."""
