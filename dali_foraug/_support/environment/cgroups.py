"""The limits that a container or a cluster's scheduler puts on this process."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

OWN_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def cgroup_limits(controller: str, v1_files: Sequence[str], v2_file: str) -> Iterator[list[int]]:
    """The numbers in these files, for this process's cgroup and each one above it that sets a limit."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        # Version 2 lists no controllers. A container may see its own group as the root, whatever the name says.
        root, files = (CGROUP_ROOT / controller, v1_files) if controllers else (CGROUP_ROOT, [v2_file])
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError):
                words = " ".join((root / folder / file).read_text() for file in files).split()
                if words[0].isdigit():  # and else "max" or -1
                    yield [int(word) for word in words]
