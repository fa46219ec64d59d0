"""Which frames of a video are wanted, and where their pixels land."""
