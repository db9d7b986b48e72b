"""Ways to move an outline's border by the picture's own values. Each works on one plane."""
