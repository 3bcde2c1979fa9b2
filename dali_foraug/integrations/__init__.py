"""Adapters for training frameworks. Each module imports the framework that it serves. See docs/trainers.md."""
