"""From any file to an MP4 and its tables."""
