"""Any source becomes records, and those become documents."""
