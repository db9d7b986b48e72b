"""Reports as HTML, JSON and CSV."""
