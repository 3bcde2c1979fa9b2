"""Helpers for the benchmark scripts: generated data, a local S3 server, reference implementations and timers."""
