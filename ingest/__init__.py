"""Corpus → tokens → windows → hidden states → records. Internal."""
