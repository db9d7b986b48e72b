"""Several models as one: fusion and agreement."""
