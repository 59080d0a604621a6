"""What a stage is compiled for."""

from typing import NamedTuple

from frcnn.model.engines.hardware import Hardware
from frcnn.model.engines.runtime import Precision


class Target(NamedTuple):
    """A precision on some hardware, and the choices that follow from the two."""

    hardware: Hardware
    precision: Precision
    threads: int

    @property
    def floats_in_bf16(self) -> bool:
        """Whether floats have 16 bits. That includes the layers that int8 leaves in floats."""
        return self.precision != "fp32" and self.hardware.bf16

    @property
    def winograd_pays(self) -> bool:
        """It does not where multiplying is cheap: in int8, or in bfloat16 on matrix units."""
        return self.precision == "fp32" or (self.precision == "bf16" and not self.hardware.amx)

    @property
    def convolving_pays(self) -> bool:
        """Without VNNI, OpenVINO's int8 convolutions are twice as fast as its dense layers."""
        return self.precision == "int8" and not self.hardware.vnni

    @property
    def settings(self) -> dict[str, object]:
        """OpenVINO's properties."""
        return {
            "INFERENCE_PRECISION_HINT": "bf16" if self.floats_in_bf16 else "f32",
            "INFERENCE_NUM_THREADS": self.threads,
            "ENABLE_CPU_PINNING": False,  # Pinned, two servers on one host would share their cores.
        }
