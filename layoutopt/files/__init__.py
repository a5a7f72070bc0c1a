"""Reading and writing models. Weights stay where they are until they are needed."""

from layoutopt.files.atomic import write_atomically
from layoutopt.files.destination import check_destination
from layoutopt.files.draft import Draft
from layoutopt.files.reading import ModelLike, load
from layoutopt.files.source import Source
from layoutopt.files.weights import Weight

__all__ = ["Draft", "ModelLike", "Source", "Weight", "check_destination", "load", "write_atomically"]
