"""Scoring a corpus, or the tokens of a stored run."""
