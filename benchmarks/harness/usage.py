"""Reads processes' CPU time, disk reads and memory from /proc."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple


class Usage(NamedTuple):
    cpu_seconds: float
    storage_bytes: int  # read from a block device, and not found in the page cache

    def since(self, earlier: "Usage") -> "Usage":
        return Usage(self.cpu_seconds - earlier.cpu_seconds, self.storage_bytes - earlier.storage_bytes)


def usage_of(pids: Sequence[int]) -> Usage:
    # utime and stime are the 12th and 13th fields after the name, which may itself hold spaces.
    ticks = sum(int(field) for pid in pids for field in _read(pid, "stat").rpartition(")")[2].split()[11:13])
    return Usage(ticks / os.sysconf("SC_CLK_TCK"), sum(_sum_of(_read(pid, "io"), "read_bytes") for pid in pids))


def memory_of(pids: Sequence[int]) -> int:
    """PSS in bytes, without mapped files: the contenders share libraries, so each one's share would vary."""
    texts = "".join(_read(pid, "smaps_rollup") for pid in pids)
    return 1024 * (_sum_of(texts, "Pss") - _sum_of(texts, "Pss_File"))


def _sum_of(text: str, name: str) -> int:
    return sum(map(int, re.findall(rf"^{name}:\s+(\d+)", text, re.MULTILINE)))


def _read(pid: int, file: str) -> str:
    try:
        return Path(f"/proc/{pid}/{file}").read_text()
    except OSError:  # the process has ended, which its next reply will report
        return ""
