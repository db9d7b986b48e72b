"""Recipes, networks, the training loop and export. The only package that imports torch."""
