"""What a batch can hold, for the loader and for `fn.reader`."""

OUTPUTS = ("images", "labels", "masks", "image_ids", "background_labels")
PLANNED = ("labels", "image_ids", "background_labels")  # these are fields of Step, and the kernels make the others


def are_outputs(names: object) -> bool:
    return isinstance(names, tuple | list) and bool(names) and all(name in OUTPUTS for name in names)
