"""Launchers for the kernels. They know nothing of DALI."""

from .cpu import CpuBackend
from .cuda import CudaBackend

Backend = CpuBackend | CudaBackend
