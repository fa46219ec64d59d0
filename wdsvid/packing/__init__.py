"""Packing: plan the shards, prepare each input in a worker, write in order."""
