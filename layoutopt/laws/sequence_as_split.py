"""A SplitToSequence whose pieces are all taken by constant positions, as a Split, which layouts pass through."""

import numpy as np

from layoutopt.engine import Form, Match, Op, Replacement, Sketch, Stage, law
from layoutopt.engine.proofs import length, require

_MOST_PIECES = 256


@law(
    Form("sequence_as_split", "SplitToSequence and SequenceAt as one Split"),
    Op("SplitToSequence", "x"),
    "x[2,5]: s = SplitToSequence<axis=1>(x, 2)  a = SequenceAt(s, 0)  b = SequenceAt(s, -1)  c = SequenceAt(s, 0)",
    "x[2,3]: s = SplitToSequence<keepdims=0>(x)  a = SequenceAt(s, 1)  y = Relu(a)",
    stage=Stage.SIMPLIFY,
)
def sequence_as_split(m: Match, op: Sketch) -> Replacement:
    axis, lengths, keeps_axis = m.setting("axis"), m.setting("split", 1), m.setting("keepdims")
    if isinstance(lengths, int):
        lengths = [min(lengths, left) for left in range(length(m.x, axis), 0, -lengths)[: _MOST_PIECES + 1]]
    require(0 < len(lengths) <= _MOST_PIECES, all(lengths), keeps_axis or not m.root.input(1))
    readers = m.index.readers[m.root.result]
    require(readers, all(reader.is_a("SequenceAt") for reader in readers))
    pieces = op.several(len(lengths), "Split", m.x, axis=axis, split=lengths)
    pieces = pieces if keeps_axis else [op.Squeeze(piece, axes=[axis]) for piece in pieces]
    return {reader.result: pieces[np.ravel(m.setting("position", of=reader))[0]] for reader in readers}
