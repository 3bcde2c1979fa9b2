"""From a pack to pixels, for the loader and `fn`: planning, reading, decoding and the kernels' launchers."""
