"""How a child shows a test what it is doing."""

import os
from pathlib import Path


def leave_pid(folder, name, pid=None):
    """In a child: say how far it has got, in a way that needs nothing of the pipe."""
    draft = Path(folder, f".{name}")
    draft.write_text(str(pid or os.getpid()))
    draft.replace(Path(folder, name))


def read_pid(folder, name):
    path = Path(folder, name)
    return int(path.read_text()) if path.exists() else None


def spin_in_c():
    """Hold the GIL for ever, so that no signal handler or thread of this process can run."""
    sum(range(10**18))
