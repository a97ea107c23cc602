"""The servers that `make servers` takes from conda-forge. They are built for x86-64, and elsewhere are emulated."""

import os
import platform
import shutil
from pathlib import Path

from tests.servers import missing

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fastapi-cron"


def installed(folder, name):
    """The start of the command line that runs one of them."""
    program = CACHE / folder / "bin" / name
    if not program.exists():
        missing(name)
    if platform.machine() == "x86_64":
        return [program]
    emulator = shutil.which("qemu-x86_64") or missing("qemu-user")
    return [emulator, "-cpu", "max", "-L", CACHE / folder / "x86_64-conda-linux-gnu" / "sysroot", program]
