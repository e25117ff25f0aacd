"""Replace a file so that a crash leaves either the old one or the new one."""

import os
import shutil
from collections.abc import Iterable


def write_atomically(path: str | os.PathLike[str], parts: Iterable[bytes]) -> None:
    """Write a file beside its destination, and move it there once it is safely on disk."""
    destination = os.path.realpath(path)
    temporary = os.path.join(os.path.dirname(destination), f".owl-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        if os.path.exists(destination):
            shutil.copymode(destination, temporary)
        os.replace(temporary, destination)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        if os.path.exists(temporary):
            os.remove(temporary)
