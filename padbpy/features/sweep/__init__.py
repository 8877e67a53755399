"""--sweep: a verdict on each running job."""
