"""noting_batches.py FOLDER SCRIPT ARGUMENTS...: runs a script, and notes a checksum of each image that it trains on."""

import os
import runpy
import sys
import zlib
from pathlib import Path

from torch.nn.modules.module import register_module_forward_pre_hook
from torch.nn.parallel import DistributedDataParallel

notes = Path(sys.argv[1], os.environ["RANK"])


def note(module, inputs):
    if isinstance(module, DistributedDataParallel):
        with notes.open("a") as file:
            print(*(zlib.crc32(image.cpu().numpy()) for image in inputs[0]), file=file)


register_module_forward_pre_hook(note)
sys.argv = sys.argv[2:]
runpy.run_path(sys.argv[0], run_name="__main__")
