"""Launchers for the CPU and CUDA kernels, independent of DALI."""

from .cpu import CpuBackend
from .cuda import CudaBackend

Backend = CpuBackend | CudaBackend
