"""OpenVINO, imported so that it reports nothing.

Its converter sends usage events through `openvino_telemetry`, and falls back to a silent stub
where that cannot be imported. Hiding the package for this one import changes no user setting.
"""

import os
import sys
from typing import Any

from frcnn.model.engines.hardware import instruction_cap

# OpenVINO's own kernels have a cap apart from oneDNN's. If the two differ, group norm crashes.
if _cap := instruction_cap():
    os.environ.setdefault("OV_CPU_MAX_ISA", _cap)

_modules: dict[str, Any] = sys.modules
_hidden = _modules.setdefault("openvino_telemetry", None) is None
try:
    import openvino as ov
finally:
    if _hidden:
        del _modules["openvino_telemetry"]

CORE = ov.Core()
"""The process's only one. Its CPU plugin gives the thread that loads it a signal stack, and frees
that stack with the core. If another thread dropped a core, the next signal would crash."""

__all__ = ["CORE", "ov"]
