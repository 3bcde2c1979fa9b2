"""Alpha matting: estimates soft alpha and foreground colours in a trimap's border.

PyMatting does the same, but its first import compiles for minutes.
"""

import numpy as np
from PIL import Image

from dali_foraug.errors import require

from .masks import Trimap, cv2

_EPSILON = 1e-7  # regularises alpha towards a constant in each window; larger values blur the edge
_PRIOR = 1e-6  # a weak prior towards alpha 0.5, which determines otherwise unconstrained pixels
_BLUR_SIDES = (91, 7)  # the first reaches across the border, and the second restores detail


class Matting:
    def __init__(self) -> None:
        self._sparse = require("scipy.sparse", "segment")
        self._solve = require("scipy.sparse.linalg", "segment").spsolve

    def cut_out(self, photo: Image.Image, trimap: Trimap) -> Image.Image:
        """The object in RGBA, cropped tight. Only the border's pixels differ from the photo's."""
        pixels, alpha = np.asarray(photo) / 255, trimap.mask.astype(float)
        if trimap.border.any():
            alpha[trimap.border] = self._border_alpha(pixels, trimap)
            pixels[trimap.border] = _object_colours(pixels, alpha)[trimap.border]
        image = Image.fromarray(np.rint(np.dstack([pixels, alpha]) * 255).astype(np.uint8))
        return image.crop(image.getchannel("A").getbbox())

    def _border_alpha(self, pixels: np.ndarray, trimap: Trimap) -> np.ndarray:
        """Levin et al.'s closed form: in each 3×3 window, alpha is as nearly linear in the colour as it can be."""
        border, size = trimap.border.ravel(), trimap.border.size
        numbers = np.arange(size).reshape(trimap.border.shape)
        is_touched = cv2.dilate(trimap.border.astype(np.uint8), np.ones((3, 3), np.uint8))[1:-1, 1:-1] > 0
        offsets = np.add.outer(np.arange(-1, 2) * pixels.shape[1], np.arange(-1, 2)).ravel()
        windows = numbers[1:-1, 1:-1][is_touched][:, None] + offsets  # empty if a side is under 3 pixels
        colours = pixels.reshape(-1, 3)[windows]
        centred = colours - colours.mean(axis=1, keepdims=True)
        across = centred.transpose(0, 2, 1)
        weights = np.eye(9) - 1 / 9 - centred @ np.linalg.solve(across @ centred + _EPSILON * np.eye(3), across)
        places = windows.repeat(9, axis=1).ravel(), np.tile(windows, 9).ravel()
        laplacian = self._sparse.csr_matrix((weights.ravel(), places), (size, size))[border]
        system = laplacian[:, border] + _PRIOR * self._sparse.identity(laplacian.shape[0])
        sure = (trimap.mask.ravel() & ~border).astype(float)
        return self._solve(system.tocsc(), _PRIOR / 2 - laplacian @ sure).clip(0, 1)


def _object_colours(pixels: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Forte and Pitié's blur fusion: the nearby object's mean colour, corrected so that the mix gives the photo."""
    alpha, front, back = alpha[..., None], pixels, pixels
    for side in _BLUR_SIDES:
        share = cv2.blur(alpha, (side, side))[..., None]
        front = cv2.blur(front * alpha, (side, side)) / (share + 1e-5)
        back = cv2.blur(back * (1 - alpha), (side, side)) / (1 - share + 1e-5)
        front = (front + alpha * (pixels - alpha * front - (1 - alpha) * back)).clip(0, 1)
    return front
