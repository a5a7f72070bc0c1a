"""The manifest of a model's stages, and how they run one after the other."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from layoutopt.errors import ModelError, UsageError
from layoutopt.interface.ports import Values
from layoutopt.runtimes.telemetry import import_onnxruntime
from layoutopt.shipping.chunks import Chunks

MANIFEST, _FORMAT = "manifest.json", 1


@dataclass(frozen=True)
class Port:
    name: str
    type: str
    shape: list[int | str] | None
    sample_shape: list[int] | None = None


@dataclass(frozen=True)
class Stage:
    name: str
    file: str
    device: Literal["npu", "cpu"]
    nodes: int
    why: str | None
    inputs: list[Port]
    outputs: list[Port]
    free_sizes: list[str]
    chunks: Chunks | None
    samples: list[str]


@dataclass(frozen=True)
class Chain:
    """docs/splitting.md describes the fields."""

    folder: Path
    inputs: list[str]
    outputs: list[str]
    stages: list[Stage]
    checked_on: int
    notes: list[str]
    _sessions: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)

    @staticmethod
    def load(folder: str | os.PathLike[str]) -> "Chain":
        """Reads the manifest that `split` has written into `folder`."""
        path = Path(folder, MANIFEST)
        try:
            content = json.loads(path.read_bytes())
            if content.pop("format") != _FORMAT:
                raise ModelError(f"{str(path)!r} is of a newer layoutopt; upgrade, or split the model again")
            return Chain(Path(folder), **content | {"stages": list(map(_stage, content["stages"]))})
        except OSError as error:
            raise ModelError(f"cannot read {str(path)!r}: {error.strerror}; name the folder of `split`") from None
        except (ValueError, TypeError, KeyError, AttributeError):
            raise ModelError(f"{str(path)!r} is no manifest of stages; split the model again") from None

    def to_dict(self) -> dict[str, Any]:
        """The manifest."""
        content = {"format": _FORMAT, "inputs": self.inputs, "outputs": self.outputs}
        return content | {"stages": list(map(asdict, self.stages)), "checked_on": self.checked_on, "notes": self.notes}

    def run(self, feeds: Mapping[str, Any], sessions: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The whole model's outputs by name. A stage runs in its entry of `sessions`, or else from its file on the CPU.

        A session is one of onnxruntime, or anything else with `run(output_names, feeds)`.
        """
        if missing := [name for name in self.inputs if name not in feeds]:
            raise UsageError(f"there is no data for {', '.join(map(repr, missing))}; give every input")
        sessions, names = sessions or {}, [stage.name for stage in self.stages]
        if unknown := sessions.keys() - names:
            raise UsageError(f"there is no stage {min(unknown)!r}; the stages are {', '.join(names)}")
        tensors = dict(feeds)
        for stage in self.stages:
            run = partial(_run, sessions.get(stage.name) or self._on_the_cpu(stage), stage)
            own = {port.name: _typed(tensors[port.name], port) for port in stage.inputs if port.name in tensors}
            tensors |= stage.chunks.run(run, own) if stage.chunks else run(own)
        return {name: tensors[name] for name in self.outputs}

    def _on_the_cpu(self, stage: Stage) -> Any:
        if stage.name not in self._sessions:
            if not (path := self.folder / stage.file).is_file():
                raise ModelError(f"{str(path)!r} is missing; split the model again, or pass a session for {stage.name}")
            session = import_onnxruntime().InferenceSession(str(path), providers=["CPUExecutionProvider"])
            self._sessions[stage.name] = session
        return self._sessions[stage.name]


def _stage(content: dict[str, Any]) -> Stage:
    ports: dict[str, Any] = {side: [Port(**port) for port in content[side]] for side in ("inputs", "outputs")}
    content["chunks"] = content["chunks"] and Chunks(**content["chunks"])
    return Stage(**content | ports)


def _typed(data: Any, port: Port) -> Any:
    """Lists and numpy's default widths are fine."""
    return np.asarray(data, port.type) if port.type in np.sctypeDict else data


def _run(session: Any, stage: Stage, feeds: Values) -> Values:
    names = [port.name for port in stage.outputs]
    return dict(zip(names, session.run(names, feeds), strict=True))
