"""OpenVINO, imported so that it reports nothing.

Its converter sends usage events through `openvino_telemetry`, and falls back to a silent stub
where that cannot be imported. Hiding the package for this one import changes no user setting.
"""

import sys
from typing import Any

_modules: dict[str, Any] = sys.modules
_hidden = _modules.setdefault("openvino_telemetry", None) is None
try:
    import openvino as ov
finally:
    if _hidden:
        del _modules["openvino_telemetry"]

__all__ = ["ov"]
