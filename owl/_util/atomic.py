"""Replace a file so that a crash leaves either the old one or the new one."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from functools import partial


def write_atomically(path: str | os.PathLike[str], parts: Iterable[bytes]) -> None:
    """Write a file beside its destination, and move it there once it is safely on disk.

    A pipe or a device can't be replaced, and is written to directly.
    """
    try:
        old = os.stat(path) if os.path.exists(path) else None
        if old is None or stat.S_ISREG(old.st_mode):
            _replace(os.path.realpath(path), parts, old)
        else:
            with open(path, "wb") as stream:
                stream.writelines(parts)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None


def _replace(destination: str, parts: Iterable[bytes], old: os.stat_result | None) -> None:
    temporary = os.path.join(os.path.dirname(destination), f".owl-{os.urandom(8).hex()}.tmp")
    # What a killed process leaves behind must be no easier to read than the old file was.
    opener = partial(os.open, mode=0o600 if old else 0o666)
    try:
        with open(temporary, "xb", opener=opener) as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        if old:
            _inherit_access(temporary, old)
        os.replace(temporary, destination)
    finally:
        with suppress(FileNotFoundError):
            os.remove(temporary)


def _inherit_access(path: str, old: os.stat_result) -> None:
    for user, group in ((-1, old.st_gid), (old.st_uid, -1)):
        with suppress(OSError):  # only some may give a file away
            os.chown(path, user, group)
    is_same_group = os.stat(path).st_gid == old.st_gid
    os.chmod(path, stat.S_IMODE(old.st_mode) & (~0 if is_same_group else ~stat.S_IRWXG))
