"""Loads PyTorch, its device plug-ins, and then the compiled module."""

import importlib
import importlib.util
import os
from pathlib import Path
from types import ModuleType


def native() -> ModuleType:
    import torch  # This loads the plug-ins that declare themselves to PyTorch.

    built_for = (Path(__file__).parent / "torch_version.txt").read_text().strip()
    if not torch.__version__.startswith(f"{built_for}."):
        raise ImportError(
            f"diptych was built for PyTorch {built_for}, and this is {torch.__version__}. Install it again."
        )
    if os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD") != "0" and importlib.util.find_spec("torch_npu"):
        importlib.import_module("torch_npu")
    return importlib.import_module("diptych._native")
