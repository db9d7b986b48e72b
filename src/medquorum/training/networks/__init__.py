"""Networks. Each maps prepared pictures to outline logits and presence logits."""
