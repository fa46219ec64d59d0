"""Writing layers, in steps that can each be stopped and done again."""
