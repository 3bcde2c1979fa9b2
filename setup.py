"""Builds the CPU library, and installs the checkout's other source folders inside `dali_foraug`."""

from glob import glob

from setuptools import Extension, find_packages, setup

# At the top level these names would shadow other packages: transformers imports one called `kernels`.
NESTED = {f"dali_foraug.{folder}": folder for folder in ("kernels", "preprocessing", "benchmarks")}

setup(
    packages=[*find_packages(include=["dali_foraug*"]), *NESTED],
    package_dir={"dali_foraug": "dali_foraug", **NESTED},
    include_package_data=False,
    package_data={
        "dali_foraug": ["py.typed", "demo_data/**/*"],
        "dali_foraug.kernels": ["*.cu", "*.h"],
    },
    ext_modules=[
        # A plain C library, loaded through ctypes.
        Extension(
            "dali_foraug._libforaug",
            sources=sorted(glob("kernels/*.cpp")),
            depends=sorted(glob("kernels/*.h")),
            language="c++",
            # No fused multiply-add, so that every back end rounds alike.
            extra_compile_args=["-std=c++17", "-O3", "-ffp-contract=off", "-fno-trapping-math", "-pthread"],
            extra_link_args=["-pthread"],
        )
    ],
)
