"""Python imports this first. It prepares each library for the pretended GPUs if and when the program imports it."""

import sys
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path

sys.path.append(str(Path(__file__).parents[3]))

# The function that is called once a module has been imported.
HOOKS = {
    "torch": "arithmetic.replace_torch_kernels",
    "cuda.bindings.cyruntime": "redirecting.redirect_bindings",
    "cuda.bindings.cydriver": "redirecting.redirect_bindings",
    "nvidia.dali.backend_impl": "redirecting.redirect_dali",
}


class HookingFinder:
    def find_spec(self, name, path, target=None):
        if name not in HOOKS or not (spec := PathFinder.find_spec(name, path)):
            return None
        execute = spec.loader.exec_module

        def execute_and_hook(module):
            execute(module)
            file, function = HOOKS[name].split(".")
            getattr(import_module(f"tests.pretended_gpus.{file}"), function)(module)

        spec.loader.exec_module = execute_and_hook
        return spec


sys.meta_path.insert(0, HookingFinder())
