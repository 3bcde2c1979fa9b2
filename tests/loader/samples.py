WITH_ORIGINALS = [0, 1, 3, 4, 5, 6, 7, 8, 9, 10]  # of the drawn pack's training images


def samples(batches):
    """(image id, pixels) in the order served."""
    return [(int(i), image.numpy().tobytes()) for images, ids in batches for image, i in zip(images, ids, strict=True)]
