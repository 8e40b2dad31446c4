"""A compiled step, timed and set against the measured limits of its device."""
