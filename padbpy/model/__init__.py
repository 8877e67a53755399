"""Plain, frozen data and its JSON form. Nothing here imports the rest of padbpy."""
