"""Decides everything about a sample from sizes alone, before any pixel is decoded."""
