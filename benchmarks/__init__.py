"""The stock loaders and the harness behind `dali-foraug bench`."""
