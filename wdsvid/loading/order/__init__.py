"""Which sample comes at each position."""
