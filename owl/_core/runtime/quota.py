"""The CPU quota of the container that this process runs in."""

import itertools
import math
import os


def cpu_quota(root: str = "/") -> int | None:
    """Return the CPUs that Linux's control groups allow, rounded up, or None without a limit."""
    mount = os.path.join(root, "sys/fs/cgroup")
    limits = []
    for line in _read(root, "proc/self/cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Any ancestor may hold the limit, and a container sees its own group as the top.
        parts = [part for part in path.split("/") if part]
        # Version 1 names its folder after the same controllers, but not always in that order.
        folders = {controllers, "cpu", "cpu,cpuacct", "cpuacct,cpu"} if controllers else {""}
        for folder, depth in itertools.product(folders, range(len(parts) + 1)):
            limits.append(_limit(os.path.join(mount, folder, *parts[:depth])))
    return min(filter(None, limits), default=None)


def _limit(group: str) -> int | None:
    version_1 = _read(group, "cpu.cfs_quota_us") + " " + _read(group, "cpu.cfs_period_us")
    match (_read(group, "cpu.max") or version_1).split():
        case [quota, period] if quota.isdigit() and period.isdigit():
            return math.ceil(int(quota) / int(period))
    return None


def _read(folder: str, name: str) -> str:
    try:
        with open(os.path.join(folder, name), errors="replace") as file:
            return file.read()
    except OSError:
        return ""
