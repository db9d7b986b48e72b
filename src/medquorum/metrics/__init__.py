"""Scores of outlines, and their intervals."""
