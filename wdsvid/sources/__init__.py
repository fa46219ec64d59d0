"""Input layouts. Each turns a path into the same kind of `Record`."""
