"""Windows become scores."""
