"""Scans, masks and their grids, with one reader or writer per format."""
