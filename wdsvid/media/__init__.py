"""Reading and writing video and sound. No other package imports av."""
