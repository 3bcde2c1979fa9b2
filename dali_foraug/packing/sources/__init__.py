"""The layouts that `pack` reads, each a `base.Source`. `detect` tells which one a path holds."""
