"""Reading and writing models. Weights stay where they are until they are needed."""

from layoutopt.files.atomic import Companions, write_atomically
from layoutopt.files.destination import check_companions, check_destination
from layoutopt.files.draft import Draft
from layoutopt.files.reading import ModelLike, load
from layoutopt.files.scratch import scratch_folder
from layoutopt.files.source import Source
from layoutopt.files.weights import Weight

__all__ = [
    "Companions",
    "Draft",
    "ModelLike",
    "Source",
    "Weight",
    "check_companions",
    "check_destination",
    "load",
    "scratch_folder",
    "write_atomically",
]
