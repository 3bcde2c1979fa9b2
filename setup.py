"""Builds the CPU library, and installs the checkout's other source folders inside `dali_foraug`."""

import shutil
from glob import glob
from pathlib import Path

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

# At the top level these names would shadow other packages.
NESTED = {
    f"dali_foraug.{name}": name.replace(".", "/") for name in find_packages(include=["preprocessing*", "benchmarks*"])
}


class BuildWithCudaSource(build_ext):
    """Copies the CUDA source, which is compiled at run time, next to the library that shares its headers."""

    def run(self) -> None:
        super().run()
        folder = Path(self.get_ext_fullpath(self.extensions[0].name)).with_name("_cuda")
        shutil.rmtree(folder, ignore_errors=True)  # every .cu file in it gets compiled, also one that is out of date
        shutil.copytree("kernels", folder, ignore=shutil.ignore_patterns("*.cpp", "cpu"))


setup(
    cmdclass={"build_ext": BuildWithCudaSource},
    packages=[*find_packages(include=["dali_foraug*"]), *NESTED],
    package_dir={"dali_foraug": "dali_foraug", **NESTED},
    include_package_data=False,
    package_data={"dali_foraug": ["py.typed", "demo_data/**/*"], "dali_foraug.preprocessing.review": ["browser/*"]},
    ext_modules=[
        # A plain C library, loaded through ctypes.
        Extension(
            "dali_foraug._libforaug",
            sources=sorted(glob("kernels/**/*.cpp", recursive=True)),
            depends=sorted(glob("kernels/**/*.h", recursive=True)),
            language="c++",
            # No fused multiply-add, so that every back end rounds alike. Python's own -fwrapv stops loops vectorising.
            extra_compile_args=[
                "-std=c++17",
                "-O3",
                "-ffp-contract=off",
                "-fno-trapping-math",
                "-fno-wrapv",
                "-pthread",
            ],
            extra_link_args=["-pthread"],
        )
    ],
)
