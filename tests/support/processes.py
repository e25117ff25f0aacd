"""Run a script in a fresh interpreter."""

import os
import subprocess
import sys
import textwrap

HUNG_AFTER = 1800  # seconds. Only a hang takes that long, even on a loaded machine.


def run_python(script, **variables):
    """Return the finished process. It inherits no setting for OpenMP or owl."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("OMP_", "GOMP_", "OWL_"))}
    return subprocess.run(
        [sys.executable, "-P", "-c", textwrap.dedent(script)],
        env=inherited | variables,
        capture_output=True,
        text=True,
        timeout=HUNG_AFTER,
    )


def output_of(script, **variables):
    process = run_python(script, **variables)
    assert process.returncode == 0, process.stderr
    return process.stdout.strip()
