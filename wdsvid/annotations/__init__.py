"""People, their boxes and their masks."""
