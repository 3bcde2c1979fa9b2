"""Builds packs. `writer.write_pack` is the way in, and `dali_foraug.pack` reads the result."""
