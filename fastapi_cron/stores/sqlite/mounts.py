"""Telling whether a file is on a container's own disk, from Linux's table of mounts."""

import os
import re
from functools import cache
from pathlib import Path

MOUNTINFO = Path("/proc/self/mountinfo")
IMAGE_FILE_SYSTEMS = ("overlay", "fuse.fuse-overlayfs")
ROOT = Path("/")


def vanishes_with_container(path: Path) -> bool:
    """Whether the absolute `path` is on a container's root file system, or on a tmpfs inside a container."""
    mounts = read_mounts(MOUNTINFO)
    mount_point = next((each for each in (path, *path.parents) if each in mounts), None)
    root_is_image = mounts.get(ROOT) in IMAGE_FILE_SYSTEMS
    if mount_point is None or mount_point == ROOT:
        return root_is_image
    # Whatever their storage driver, container runtimes mount an /etc/hosts of their own.
    return mounts[mount_point] == "tmpfs" and (root_is_image or Path("/etc/hosts") in mounts)


@cache
def read_mounts(mountinfo: Path) -> dict[Path, str]:
    """The type of file system at each mount point. There are none on a system that has no such table."""
    try:
        table = mountinfo.read_bytes()
    except OSError:
        return {}
    # A line has the mount point in its fifth field, and the type after a lone hyphen. A later mount hides an earlier.
    mounts = re.findall(rb"^(?:\S+ ){4}(\S+) .*? - (\S+)", table, re.MULTILINE)
    return {_unescape(mount_point): os.fsdecode(kind) for mount_point, kind in mounts}


def _unescape(mount_point: bytes) -> Path:
    return Path(os.fsdecode(re.sub(rb"\\([0-3][0-7]{2})", lambda octal: bytes([int(octal[1], 8)]), mount_point)))
