"""Whether a launch is hung, slow or progressing, and who is to blame."""
