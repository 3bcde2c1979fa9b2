"""Turns a pack at a URL into a local one. `cache` keeps the copy, `transfers` fills it, and `store` downloads."""
