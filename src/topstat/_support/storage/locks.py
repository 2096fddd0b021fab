"""Keeping a second process out of a folder, where the file system can."""

import errno
import logging
import sys
import tempfile
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from filelock import FileLock

from topstat._support.errors import printable

# What Lustre, NFS and FUSE answer when they are mounted without locks.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL)


def exclusive(path: Path) -> AbstractContextManager[object]:
    """A lock that raises filelock's `Timeout` if another process holds it."""
    if _has_locks(path.parent):
        return FileLock(path, blocking=False)
    logging.getLogger("topstat").warning(
        "topstat: %s: its file system has no locks (flock), so make sure that no other run "
        "writes there meanwhile",
        printable(str(path.parent)),
    )
    return nullcontext()


def _has_locks(folder: Path) -> bool:
    """Some releases of filelock take their absence for a lock that is held."""
    if sys.platform == "win32":
        return True
    import fcntl

    with tempfile.TemporaryFile(dir=folder) as file:
        try:
            fcntl.flock(file.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return error.errno not in _NO_LOCKS
    return True
