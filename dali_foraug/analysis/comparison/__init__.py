"""`compare`: trains with each of several recipes over the same seeds, and says what changed."""
