"""What the user says about a model's inputs and outputs. The optimiser and the verifier read the same description."""

from layoutopt.interface.description import Interface, describe
from layoutopt.interface.layouts import Layouts

__all__ = ["Interface", "Layouts", "describe"]
