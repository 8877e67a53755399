"""padb's own layouts."""
