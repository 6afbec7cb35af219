"""Files: where they live, which of them count, and their upkeep."""
