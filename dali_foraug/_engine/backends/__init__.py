"""Launchers for the kernels. They know nothing of DALI."""
