"""--html: a report as one self-contained page."""
