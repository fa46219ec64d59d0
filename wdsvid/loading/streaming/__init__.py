"""The loader's order and reads, for scripts that are written with webdataset."""
