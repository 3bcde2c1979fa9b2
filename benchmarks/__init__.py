"""Each top-level module is a script for `python -m`. `harness` and `peers` implement `dali-foraug bench`."""
