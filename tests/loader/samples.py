def samples(batches):
    """(image id, pixels) in the order served."""
    return [(int(i), image.numpy().tobytes()) for images, ids in batches for image, i in zip(images, ids, strict=True)]
