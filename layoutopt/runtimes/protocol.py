"""What layoutopt asks of a runtime: to load a model, to run it, and to say what a run costs."""

from typing import Protocol

from layoutopt.files.source import Source
from layoutopt.interface.ports import Data, Values


class Session(Protocol):
    def run(self, feeds: Values) -> list[Data]:
        """The outputs, in the model's order."""

    def cost(self, feeds: Values) -> float:
        """Of one run, in the runtime's unit."""


class Runtime(Protocol):
    unit: str

    def load(self, source: Source) -> Session: ...
