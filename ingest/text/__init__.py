"""Documents become token sequences, and those become windows."""
