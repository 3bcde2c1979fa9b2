"""One rank of the soak test. It runs with faulty_reads.c preloaded, and prints what it served."""

import ctypes
import json
import os
import sys

import torch

from dali_foraug import ForAugLoader, PackError, Recipe
from dali_foraug.pack import retries
from tests.loader.samples import samples

EPOCHS = int(os.environ.get("FORAUG_SOAK_EPOCHS", 60))

shim = ctypes.CDLL(os.environ["LD_PRELOAD"])
fault_percent = ctypes.c_int.in_dll(shim, "fault_percent")
ctypes.c_ulonglong.in_dll(shim, "counter").value = int(os.environ["RANK"]) << 32
options = {"batch_size": 2, "epochs": EPOCHS, "device": "cpu", "dtype": torch.uint8, "outputs": ("images", "image_ids")}
loader = ForAugLoader(sys.argv[1], recipe=Recipe(image_size=16), decoder=sys.argv[2], **options)
retries.RETRY_SECONDS = 0.2
epochs, errors = [], 0
for epoch in range(EPOCHS):
    # Now and then an outage outlasts the retries, and the trainer catches the error and iterates again.
    fault_percent.value = 100 if epoch % 25 == 10 else fault_percent.value or 10
    served = []
    while loader.epoch == epoch:
        try:
            for batch in loader:
                served += samples([batch])
        except PackError:
            errors, fault_percent.value = errors + 1, 10
    epochs.append([(i, pixels.hex()) for i, pixels in served])
print(json.dumps({"epochs": epochs, "errors": errors, "faults": ctypes.c_int.in_dll(shim, "faults").value}))
