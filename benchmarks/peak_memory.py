"""The memory that a case needs beyond its inputs. It reads /proc, so it needs Linux."""

import ctypes
import importlib
import multiprocessing
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from cases import GROUPS


def status(field: str) -> int:
    text = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", text)[0])


def rise_of_peak(work: Callable[[], object]) -> int:
    """How far some work raises this process's peak, without the code that it pages in."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = status("VmRSS") - status("RssFile")
    work()
    return max(0, status("VmHWM") - status("RssFile") - before)


def growth(group: str, name: str, library: str) -> int:
    GROUPS[group].rehearsal.prepare(library)()
    call = GROUPS[group].cases[name].prepare(library)

    def twice() -> None:
        call()
        call()

    return rise_of_peak(twice)


def in_new_process(method: str, *call: object) -> object:
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as process:
        return process.submit(*call).result()


def growth_in_forks(group: str, names: list[str], library: str) -> dict[str, int]:
    # Libraries keep freed memory, so each case needs a process that has run nothing. Forking
    # one that has only imported the library saves importing it again.
    importlib.import_module(library.partition("-")[0])
    return {name: in_new_process("fork", growth, group, name, library) for name in names}


def peak_bytes(group: str, names: list[str], library: str) -> dict[str, int]:
    """For each of the named cases."""
    return in_new_process("spawn", growth_in_forks, group, names, library)
