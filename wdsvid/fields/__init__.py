"""One module for each kind of field: what it reads through a view, and how its tensor moves."""
