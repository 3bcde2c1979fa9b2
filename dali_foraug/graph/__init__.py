"""The DALI pieces that the loader and `dali_foraug.fn` share."""

from ..errors import require

dali = require("nvidia.dali", "cuda13")
