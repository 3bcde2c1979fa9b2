"""The DALI pieces that the loader and `dali_foraug.fn` share."""

from ..errors import SetupError, require

try:
    dali = require("nvidia.dali", "cuda13")
except SetupError as error:
    raise SetupError(f'{error} ForAugLoader(decoder="builtin") needs no DALI.') from error.__cause__
