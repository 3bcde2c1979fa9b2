"""The DALI pieces that the loader and `dali_foraug.fn` share."""

from ...errors import SetupError, require

try:
    dali = require("nvidia.dali", "cuda13")
except SetupError as error:
    raise SetupError(
        f'{error} The loader needs no DALI with decoder="builtin", or --decoder builtin.'
    ) from error.__cause__
