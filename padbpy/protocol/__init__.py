"""What padbpy and its agents say to each other, and how it is encoded and framed."""
