"""A module for each layout. `finding.LAYOUTS` lists those that a path can have."""
