"""Retries reads after transient errors of shared storage, which usually clear within seconds."""

import errno
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from ..errors import PackError
from .manifest import REMEDY

log = logging.getLogger("dali_foraug")
T = TypeVar("T")

RETRY_SECONDS = 60.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 5.0
# Permanent errors, which are not retried.
_LASTING = {errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EACCES, errno.EPERM, errno.ENAMETOOLONG, errno.ELOOP}


def is_transient(code: int | None) -> bool:
    return code is not None and code > 0 and code not in _LASTING


def with_retries(attempt: Callable[[bool], T]) -> T:
    """Calls `attempt(is_retry)` until it returns. Re-raises an OSError that is permanent or persists for a minute."""
    start, pause, failed = time.monotonic(), _FIRST_PAUSE, None
    while True:
        try:
            result = attempt(failed is not None)
        except OSError as error:
            if not is_transient(error.errno) or time.monotonic() - start > RETRY_SECONDS:
                raise
            if failed is None:
                failed = str(error.filename)
                log.warning("Cannot read %s: %s. Retrying for up to %g s.", failed, error.strerror, RETRY_SECONDS)
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
        else:
            if failed:
                log.warning("Read %s again after %.1f s.", failed, time.monotonic() - start)
            return result


def unreadable(what: Path | str, error: OSError) -> PackError:
    if error.errno in (errno.EMFILE, errno.ENFILE):
        remedy = "Raise `ulimit -n`, or close files or loaders that are no longer used."
    elif error.errno == errno.ENOENT:
        remedy = "Check that its disk is mounted, or copy the pack again."
    elif error.errno is None:
        remedy = REMEDY
    elif is_transient(error.errno):
        remedy = "That is a fault of the storage, not of the pack. Check its disk or mount, and try again."
    else:
        remedy = "Check its permissions and its disk."
    return PackError(f"cannot read {what}: {error.strerror}. {remedy}")
