"""Packages that only some features need."""

import importlib
from typing import Any


def extra(module: str, purpose: str) -> Any:
    """Import a module, or say what to install."""
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{purpose} needs the package {package}; run `pip install {package}`", name=package
        ) from error
