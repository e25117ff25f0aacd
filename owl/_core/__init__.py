"""The compiled kernels. Nothing here knows about derivatives or backends."""

import importlib
import os


def _load_openmp() -> None:
    """Load the OpenMP runtime with a short spin, unless the user chose a waiting policy.

    By default idle OpenMP threads spin for milliseconds, on the cores that BLAS's own
    threads need next: a loop that alternates between the two then runs 15 times slower.
    """
    ours = not {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"} & os.environ.keys()
    if ours:
        os.environ["GOMP_SPINCOUNT"] = "1000"
    try:
        importlib.import_module("owl._core.runtime.parallel")
    except ModuleNotFoundError as error:
        if error.name != "owl._core.runtime.parallel":
            raise
        raise ImportError(
            f"owl's compiled kernels are missing from {os.path.dirname(__file__)}, so this is a "
            "source checkout that has not been built. Run `make build` there and use "
            ".venv/bin/python, or run `pip install .` and start Python from another folder."
        ) from None
    finally:
        if ours:
            del os.environ["GOMP_SPINCOUNT"]


_load_openmp()
