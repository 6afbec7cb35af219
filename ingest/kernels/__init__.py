"""Rows of logits become columns: the definitions, and fast kernels that match them."""
