"""Interprets the names of files and classes, and reads the label and annotation files that users supply."""
