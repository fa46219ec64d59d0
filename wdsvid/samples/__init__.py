"""What stages need of a sample: its state, its draws, its reading and its batches."""
