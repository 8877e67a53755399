"""--jobs and --job-info: jobs as their scheduler sees them."""
