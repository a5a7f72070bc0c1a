"""Everything that layoutopt raises on purpose. Each message is one line: the cause, then what to do."""

from typing import Any


def printable(text: str) -> str:
    """Line breaks and control characters are spelled out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


class LayoutoptError(Exception):
    """The base of all our errors. Line breaks and control characters in a model's names are spelled out."""

    def __str__(self) -> str:
        return printable(super().__str__())


class UsageError(LayoutoptError):
    """An argument or a target profile is wrong."""


class ModelError(LayoutoptError):
    """A model cannot be read, or is not valid ONNX."""


class OutputError(LayoutoptError):
    """A result cannot be written. Whatever was there before is whole."""


class CannotVerifyError(LayoutoptError):
    """Nothing of the model can be run, so nothing can be said about it."""


class CannotMeasureError(LayoutoptError):
    """A runtime gave no model a cost. `measurement` has what it did tell."""

    def __init__(self, message: str, measurement: Any = None) -> None:
        super().__init__(message)
        self.measurement = measurement


class MismatchError(LayoutoptError):
    """The optimised model does not compute what the original does."""


class AccuracyError(MismatchError):
    """Quantising leaves less signal to noise than was asked for. `quantisation` has the figures."""

    def __init__(self, message: str, quantisation: Any = None) -> None:
        super().__init__(message)
        self.quantisation = quantisation
