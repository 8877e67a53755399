"""The requests that pause no rank."""
