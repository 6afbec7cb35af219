"""Scores become committed parts."""
