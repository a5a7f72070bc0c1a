"""A finished graph whose weights have not been read yet."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import onnx

from layoutopt.files import writing
from layoutopt.files.atomic import Companions, blaming, write_atomically
from layoutopt.files.destination import check_companions, check_destination
from layoutopt.files.elements import raw_length
from layoutopt.files.external import is_external
from layoutopt.files.protos import all_tensors
from layoutopt.files.reading import load
from layoutopt.files.scratch import scratch_folder
from layoutopt.files.source import Source
from layoutopt.files.weights import Weight

IN_MEMORY_BYTES = 256 << 20
_TENSOR_HEADER_BYTES = 14  # about what a type, dims and a length take


@dataclass
class Draft:
    """The tensors in `pending` are parts of `proto` that have only a name so far. No method changes the draft."""

    proto: onnx.ModelProto
    pending: list[tuple[onnx.TensorProto, Weight]]
    source: Source

    @staticmethod
    def of(source: Source) -> "Draft":
        """The model as it came."""
        return Draft(source.proto, [], source)

    def copy(self) -> "Draft":
        """One whose `proto` may be edited."""
        return Draft(*self._copy(), self.source)

    def to_model(self) -> onnx.ModelProto:
        """A model of its own, with all data inline."""
        model, slots = self._copy()
        for tensor, weight in slots:
            weight.write_into(tensor)
        return model

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        external_data: bool = False,
        force: bool = False,
        companions: Companions = (),
    ) -> int:
        """Weights go to `<path>.data` if asked, if the source had external data, or if the model is over 2 GB.

        Returns the bytes of the model and its data.
        """
        path = Path(path)
        check_destination(path, self.source, force=force)
        check_companions([companion for companion, _ in companions], self.source, path, force=force)
        if not (external_data or self.source.data_files or self._pending_bytes() > writing.MAX_MODEL_BYTES):
            with suppress(writing.TooLargeError):
                data = writing.serialize(self.to_model(), path)
                write_atomically(path, data, companions)
                return len(data)
        check_destination(path, self.source, force=force, external_data=True)
        return writing.write_with_data_file(*self._copy(every_initializer=True), path, companions)

    def save_for_now(self, path: Path) -> None:
        """Into a scratch folder, where waiting for the disk is of no use."""
        if self.source.data_files or self._pending_bytes() > IN_MEMORY_BYTES:
            self.save(path)
        else:
            with blaming(path):
                path.write_bytes(writing.serialize(self.to_model(), path))

    def estimated_bytes(self) -> int:
        """About what `save` would return. Reads no weights."""
        external = filter(is_external, all_tensors(self.proto)) if self.source.data_files else ()
        weights = self._pending_bytes() + _TENSOR_HEADER_BYTES * len(self.pending) + sum(map(raw_length, external))
        return self.proto.ByteSize() + weights

    def fingerprint(self) -> bytes:
        """The same for two drafts of one source if they are the same model."""
        digest = hashlib.sha256(self.proto.SerializeToString(deterministic=True))
        for _, weight in self.pending:
            digest.update(repr((weight.dtype, weight.shape)).encode() + weight.raw_bytes())
        return digest.digest()

    @contextmanager
    def as_source(self) -> Iterator[Source]:
        """The model as `load` would give it: in memory when small, else in a temporary folder."""
        external_bytes = sum(file.stat().st_size for file in self.source.data_files if file.exists())
        if max(self._pending_bytes(), external_bytes) <= IN_MEMORY_BYTES:
            yield Source(self.to_model())
            return
        with scratch_folder() as folder:
            path = folder / "model.onnx"
            self.save(path, external_data=True)
            yield load(path)

    def _pending_bytes(self) -> int:
        return sum(weight.nbytes for _, weight in self.pending)

    def _copy(self, *, every_initializer: bool = False) -> tuple[onnx.ModelProto, writing.Slots]:
        """A copy of `proto`, with those of its tensors that have yet to be written."""
        model = onnx.ModelProto()
        model.CopyFrom(self.proto)
        # Protobuf hands out the same object for a message for as long as someone holds it, as `pending` does.
        unplaced = {id(tensor): weight for tensor, weight in self.pending}
        movable = len(model.graph.initializer) if every_initializer else 0
        slots = []
        for index, (original, copy) in enumerate(zip(all_tensors(self.proto), all_tensors(model), strict=True)):
            if id(original) in unplaced:
                slots.append((copy, unplaced.pop(id(original))))
            elif is_external(original) or index < movable:
                slots.append((copy, Weight(original, self.source.folder)))
            if not (unplaced or self.source.data_files or index < movable):
                break  # Spares the walk over the nodes.
        if unplaced:
            raise ValueError(f"{len(unplaced)} pending tensors are not part of the draft's model")
        return model, slots
