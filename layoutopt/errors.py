"""Everything that layoutopt raises on purpose. Each message is one line: the cause, then what to do."""


class LayoutoptError(Exception):
    """The base of all our errors."""


class UsageError(LayoutoptError):
    """An argument or a target profile is wrong."""


class ModelError(LayoutoptError):
    """A model cannot be read, or is not valid ONNX."""


class OutputError(LayoutoptError):
    """A result cannot be written. Whatever was there before is whole."""


class CannotVerifyError(LayoutoptError):
    """Nothing of the model can be run, so nothing can be said about it."""


class MismatchError(LayoutoptError):
    """The optimised model does not compute what the original does."""
