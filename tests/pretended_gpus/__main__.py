"""python -m tests.pretended_gpus COMMAND [ARGUMENT ...]

Runs a command on two pretended GPUs. It fails if the command does, or if they saw a fault.
"""

import hashlib
import os
import platform
import subprocess
import sys
import sysconfig
from collections import Counter
from importlib.metadata import distributions
from pathlib import Path
from tempfile import NamedTemporaryFile

from . import FAULTS_VARIABLE

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
ON_HOST = ROOT / "tests/backends/cuda_on_host.cpp"


def check_machine():
    versions = {each.name: each.version for each in distributions()}
    cupy = tuple(map(int, versions.get("cupy-cuda13x", "0").split(".")[:2]))
    if platform.machine() != "x86_64" or cupy < (14, 3) or "nvidia-cuda-crt" not in versions:
        sys.exit(
            'Pretended GPUs need x86-64 and CuPy 14.3 or later. Run pip install -U -e ".[cuda13,dev]" cupy-cuda13x.'
        )


def build():
    """The folder of the two libraries, which are built once for each state of their sources."""
    sources = sorted([*HERE.glob("*.cpp"), *HERE.glob("*.h"), Path(__file__), ON_HOST, *ROOT.glob("kernels/*.*")])
    folder = ROOT / "build/pretended_gpus" / hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:12]
    if (folder / "libcuda.so.1").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    includes = [f"-I{ROOT}/kernels", f"-I{sysconfig.get_path('purelib')}/nvidia/cu13/include"]

    def compile_to(name, flags, *inputs):
        command = ["g++", "-std=c++20", "-O2", "-fPIC", *includes, *flags.split(), *inputs, "-o", name]
        subprocess.run(command, cwd=folder, check=True)

    traced = "-fsanitize=thread --param=tsan-instrument-func-entry-exit=0"
    compile_to("kernels.o", f"-c -ffp-contract=off -fno-strict-aliasing -Wno-subobject-linkage {traced}", ON_HOST)
    compile_to("libkernels.so", "-shared -fvisibility=hidden -Wl,-z,defs", "kernels.o", HERE / "tracing.cpp")
    cuda = [HERE / name for name in ("machine.cpp", "runtime.cpp", "driver.cpp")]
    compile_to("libcuda.so.1", "-shared -fvisibility=hidden -Wl,-Bsymbolic,-soname,libcuda.so.1", *cuda)
    return folder


def main(command):
    if not command or command[0].startswith("-"):
        sys.exit(__doc__)
    check_machine()
    folder = build()
    with NamedTemporaryFile("r", encoding="utf-8") as faults:
        variables = {
            FAULTS_VARIABLE: faults.name,
            "PRETENDED_GPU_KERNELS": str(folder / "libkernels.so"),
            "LD_PRELOAD": str(folder / "libcuda.so.1"),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(HERE / "site"), os.environ.get("PYTHONPATH")])),
            "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
            "CUPY_CACHE_DIR": str(folder / "cupy"),
            "DALI_USE_VMM": "0",  # so that it allocates with cudaMalloc
            "DALI_DISABLE_NVML": "1",
        }
        status = subprocess.call(["env", *command], env=os.environ | variables)
        counts = Counter(faults.read().splitlines())
    for fault, count in counts.items():
        print(f"{count} × {fault}", file=sys.stderr)
    sys.exit(status or bool(counts))


main(sys.argv[1:])
