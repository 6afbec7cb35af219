"""Drawing samples, and having them judged."""
