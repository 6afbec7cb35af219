"""The jobs that `fill` runs: score, generate, pair and derive."""
