"""Results and notices, for terminals and for other programs."""
