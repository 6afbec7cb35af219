"""A model is found, loaded, placed, split into body and head, and checked."""
