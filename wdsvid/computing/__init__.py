"""Running a model over a dataset, and keeping what it returns as a layer."""
