"""What the service keeps: tokens, jobs, results, data sets and panels."""
