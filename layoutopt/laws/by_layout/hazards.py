"""Layouts of an operator that ONNX allows, and that some runtime gets wrong or refuses.

Each is a form that a profile can switch on. While it is off, a node gets such a layout only if it came with it.
"""

from collections.abc import Callable, Hashable
from typing import NamedTuple

from layoutopt.engine.forms import Form
from layoutopt.rules.frames import Frame, Layout

MAX_PAD_RANK = 5


class Hazard(NamedTuple):
    form: Form
    of: tuple[str, ...]
    risk: Callable[[Frame, Layout], Hashable]
    """What a runtime would stumble over in this layout, or None."""


def _slope_off_the_channels(frame: Frame, layout: Layout) -> Hashable:
    """Behind a Conv, OpenCV takes any slope with one long axis for a slope per channel."""
    axes = frame.axes(1, layout)
    long = [at for at, (_, size) in enumerate(axes) if size != 1]
    return (long[0], len(axes)) if len(long) == 1 and long != [1] else None


def _scales_off_the_image(frame: Frame, layout: Layout) -> Hashable:
    """OpenCV ignores scales on the first two axes, and MNN and OpenVINO fail on some."""
    labels = frame.labels(0, layout)
    scaled = tuple(at for at, label in enumerate(labels) if label in frame.signature.works_on)
    return scaled if scaled and scaled[0] < 2 else None


def _too_many_axes(frame: Frame, layout: Layout) -> Hashable:
    """OpenCV does not load it."""
    rank = len(frame.labels(0, layout))
    return rank if rank > MAX_PAD_RANK else None


HAZARDS = (
    Hazard(
        Form("channels_last_prelu", "a PRelu with its slopes off axis 1, which OpenCV fails on", default=False),
        ("PRelu",),
        _slope_off_the_channels,
    ),
    Hazard(
        Form("channels_last_resize", "a Resize of axis 0 or 1, which OpenCV and MNN get wrong", default=False),
        ("Resize", "Upsample"),
        _scales_off_the_image,
    ),
    Hazard(
        Form("high_rank_pad", f"a Pad above rank {MAX_PAD_RANK}, which OpenCV fails on", default=False),
        ("Pad",),
        _too_many_axes,
    ),
)
