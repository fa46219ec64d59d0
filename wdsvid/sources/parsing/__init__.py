"""From bytes to text, rows, lines and values."""
