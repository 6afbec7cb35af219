"""A stored run's distributions again: from its states, or else from its model."""
