"""Each module here is a script, run with `python -m`. `harness` and `peers` make `dali-foraug bench`."""
