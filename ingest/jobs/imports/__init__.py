"""Log-probabilities from another engine, stored as a run."""
