"""The model file: card, signature, vetting and the steps that run it."""
