"""Logits to records. Three reducers share one signature: torch, a CPU kernel and Triton."""
