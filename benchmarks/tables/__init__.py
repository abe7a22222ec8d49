"""Each section's tables, with the targets that its figures are held to."""
