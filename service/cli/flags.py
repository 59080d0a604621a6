"""The flags that several subcommands share."""

from typing import Annotated

from cyclopts import Parameter

from frcnn.model.engines.runtime import Runtime
from frcnn.weights.overrides import Overrides

ModelFlag = Annotated[
    str | None,
    Parameter(help="A name from `frcnn models`, or a checkpoint. Default: suits the device."),
]
RuntimeFlags = Annotated[Runtime, Parameter(name="*", group="Runtime")]
OverrideFlags = Annotated[Overrides, Parameter(name="*", group="About the checkpoint")]
AUTOMATIC, NOTHING_STATED = Runtime(), Overrides()
