"""The modes, each with its own asking, analysis and view."""
