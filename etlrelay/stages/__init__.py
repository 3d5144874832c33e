"""Steps over any item."""
