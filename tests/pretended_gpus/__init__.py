"""Two pretended GPUs, on which the real torch, CuPy and DALI run. docs/development.md says what they can show.

machine.cpp     memory, streams and contexts, and the checks on them
runtime.cpp     CUDA's runtime, on that machine
driver.cpp      CUDA's driver, which launches our kernels through tracing.cpp
__main__.py     builds those, and preloads them into a command and its children
redirecting.py  leads CuPy and DALI to them
arithmetic.py   stands in for torch's own kernels
"""

import os

FAULTS_VARIABLE = "PRETENDED_GPU_FAULTS"  # names a file, which gets a line for each fault of any process
ARE_IN_USE = FAULTS_VARIABLE in os.environ
