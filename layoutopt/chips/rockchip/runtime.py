"""What Rockchip's compiler makes of a model for its NPU, in float16.

No board takes part: cycles and traffic are the compiler's estimates, and values are those of Rockchip's simulator.
"""

from functools import partial

from layoutopt.chips.rockchip import logs
from layoutopt.chips.rockchip.toolkit import Order, interpreter, toolkit_in, version
from layoutopt.runtimes.protocol import Floats, RunFailure, Runtime, Session, Workload

CHIPS = ("rk3588", "rk3576", "rk3566")
SPELLINGS = tuple(f"rknn:{name}" for name in CHIPS)
_NOTES = (
    "cycles cover only Convs and products, so see the traffic too, which is an estimate as well",
    "Reshapes and Gathers on the CPU count in the traffic, but not as nodes on the CPU",
)


def runtime(detail: str) -> Runtime | None:
    if (chip := detail.lower()) not in CHIPS:
        return None
    python = interpreter()
    return Runtime(
        f"rknn:{chip}",
        partial(_load, python, chip),
        partial(_start, python),
        version=version(python),
        unit="cycles",
        method="estimate",
        targets=("rknn",),
        floats=Floats(),
        has_profile=True,
        needs_fixed_sizes=True,
        notes=_NOTES,
    )


def _start(python: str) -> None:
    toolkit_in(python).start()


def _load(python: str, chip: str, workload: Workload) -> Session:
    toolkit, order = toolkit_in(python), Order(workload.model, chip, workload.folder)
    layers = toolkit.build(order)
    offload = logs.offload_of(layers)

    def cycles() -> float:
        if not offload.partitions:
            raise RunFailure("has no cycles, as the NPU takes none of its nodes")
        return sum(layer.cycles for layer in layers)

    compute = partial(toolkit.simulate, order)
    return Session(cycles, None, offload, logs.profile_of(layers), compute, logs.traffic_of(layers))
