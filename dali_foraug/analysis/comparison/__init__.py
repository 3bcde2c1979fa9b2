"""`compare`: trains with each of several recipes over the same seeds, and says what changed."""

DEFAULT_MODEL, DEFAULT_SEEDS = "resnet18.a1_in1k", 5
