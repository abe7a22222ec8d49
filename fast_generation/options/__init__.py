"""Generation options: their one definition, the layers that set them, and the merge."""
