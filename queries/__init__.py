"""The stored analyses: one SQL file each."""
