"""The packages of the `viewer` extra, which are imported on first use."""

import importlib
from typing import Any


def viewer_package(name: str, purpose: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs jrbd's `viewer` extra: in jrbd's folder, run `pip install \".[viewer]\"`. ({error})"
        ) from error
