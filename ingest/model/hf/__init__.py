"""The engine for transformers."""
