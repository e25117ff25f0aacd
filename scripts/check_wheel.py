"""Check a wheel's size and content, then install it afresh and run the README's examples.

Usage: python scripts/check_wheel.py WHEEL
"""

import re
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MOST_BYTES = 5_000_000


def faults_in(wheel: Path) -> list[str]:
    """List what is wrong with the archive."""
    with zipfile.ZipFile(wheel) as archive:
        shipped = set(archive.namelist())
    sources = [
        path.relative_to(ROOT).as_posix()
        for pattern in ("*.py", "*.pyi", "py.typed")
        for path in (ROOT / "owl").rglob(pattern)
    ]
    faults = [f"it lacks {name}" for name in sources if name not in shipped]
    faults += [f"it holds the stale {name}" for name in shipped if name.endswith(".pyc")]
    for name in shipped:
        folder, _, file = name.partition("/")
        notice = f"licenses/{re.split('[-.]', file)[0]}.txt"
        if folder.endswith(".libs") and file and not any(x.endswith(notice) for x in shipped):
            faults.append(f"it bundles {file} without {notice}")
    if wheel.stat().st_size > MOST_BYTES:
        faults.append(f"it takes {wheel.stat().st_size} bytes, over the limit of {MOST_BYTES}")
    return faults


def run_readme(wheel: Path) -> None:
    """Run the examples where nothing of the checkout, and no extra, can be imported."""
    examples = (ROOT / "README.md").read_text().replace("```", "")
    if ">>>" not in examples:
        sys.exit("the README has no examples")
    with tempfile.TemporaryDirectory() as folder:
        venv.create(Path(folder, "venv"), with_pip=True)
        Path(folder, "README.txt").write_text(examples)
        for arguments in (
            ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", str(wheel)],
            ["-c", "from owl import *; show_config()"],
            ["-W", "error", "-m", "doctest", "-o", "ELLIPSIS", "README.txt"],
        ):
            python = Path(folder, "venv/bin/python")
            subprocess.run([python, "-I", *arguments], cwd=folder, check=True)


def main() -> None:
    """Exit with an error unless the wheel passes."""
    (wheel,) = (Path(argument).resolve() for argument in sys.argv[1:])
    if faults := faults_in(wheel):
        sys.exit(f"{wheel.name}: {'; '.join(faults)}")
    run_readme(wheel)
    print(f"{wheel.name} takes {wheel.stat().st_size / 1e6:.2f} MB, and runs the README")


if __name__ == "__main__":
    main()
