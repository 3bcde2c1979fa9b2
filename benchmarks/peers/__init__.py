"""The loaders that `dali-foraug bench` compares, and the workload that each is given."""
