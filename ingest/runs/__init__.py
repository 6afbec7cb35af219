"""A run's identity, name and outputs, settled before any rows are made."""
