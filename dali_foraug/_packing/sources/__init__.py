"""The first stage: each layout that `pack` reads is a `base.Source`, and `detect` tells which one a path holds."""
