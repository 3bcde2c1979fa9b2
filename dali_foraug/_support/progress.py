"""Progress bars that suit both a terminal and a job's log."""

import sys
from typing import Any

from tqdm import tqdm

_LOG_INTERVAL = 30  # seconds


def progress_bar(title: str, show: bool, **options: Any) -> tqdm:
    if not (show and sys.stderr.isatty()):
        options |= {"delay": _LOG_INTERVAL, "mininterval": _LOG_INTERVAL, "maxinterval": _LOG_INTERVAL}
    return tqdm(desc=title, disable=not show, smoothing=0.05, **options)
