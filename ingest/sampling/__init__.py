"""Prompts become samples: the samplers, the draws and the decoding."""
