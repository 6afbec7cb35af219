"""Windows become scores, here or on workers."""
