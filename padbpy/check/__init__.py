"""--check: what works at this site, and how to fix what does not."""
