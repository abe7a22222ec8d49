"""Formats each section's results as the Markdown tables of docs/performance.md."""
