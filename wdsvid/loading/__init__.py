"""The order of samples, and the `Loader` that runs a pipeline over them."""
