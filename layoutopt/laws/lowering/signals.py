"""Transforms and recurrences over a fixed length."""

import numpy as np

from layoutopt.engine import Array, Constant, Match, Op, Replacement, Sketch, Value
from layoutopt.engine.proofs import fixed_shape, known_shape, length, rank, require, resized
from layoutopt.laws.lowering import lowering

_LONGEST_TRANSFORM, _MOST_STEPS = 2048, 256


@lowering(
    "fourier_table",
    "a product with a table of cosines and sines",
    Op("DFT", "x"),
    "forbid=DFT x[2,3,8,1]: y = DFT<axis=2, onesided=1>(x)",
    "forbid=DFT opset=20 x[2,6,3,2]: y = DFT<inverse=1>(x, 8, 1)",
)
def fourier_table(m: Match, op: Sketch) -> Value:
    axis, parts, is_inverse = m.setting("axis", -2) % rank(m.x), length(m.x, -1), m.setting("inverse")
    size, bins = length(m.x, axis), length(m.root.result, axis)
    period = m.setting("dft_length", size)
    require(axis < rank(m.x) - 1, max(size, bins) <= _LONGEST_TRANSFORM, not (m.setting("onesided") and is_inverse))
    turns = np.exp((2j if is_inverse else -2j) * np.pi * (np.outer(range(size), range(bins)) % period) / period)
    turns = turns * (np.arange(size) < period)[:, None] / (period if is_inverse else 1)
    table = np.stack([turns, 1j * turns][:parts], 1).reshape(size * parts, bins)
    order = [*(other for other in range(rank(m.x) - 1) if other != axis), axis, rank(m.x) - 1]
    x = op.transpose(m.x, order)
    outer = known_shape(x)[:-2]
    y = op.MatMul(op.reshape(x, (*outer, size * parts)), np.stack([table.real, table.imag], -1).reshape(-1, 2 * bins))
    return op.transpose(op.reshape(y, (*outer, bins, 2)), np.argsort(order).tolist())


@lowering(
    "unrolled",
    "one product and activation per step",
    Op("RNN", "x", Constant("w"), Constant("r"), "bias?", "lengths?", "state?"),
    'forbid=RNN x[3,2,4] h[1,2,5] W[1,5,4] R[1,5,5] B[1,10]: y, z = RNN<hidden_size=5>(x, W, R, B, "", h)',
    'forbid=RNN x[3,2,4] W[2,5,4] R[2,5,5]: y, z = RNN<hidden_size=5, direction="bidirectional">(x, W, R)',
)
def unrolled(m: Match, op: Sketch) -> Replacement:
    (steps, batch, _), (directions, width, _) = fixed_shape(m.x), fixed_shape(m.w)
    activations = [name.decode() for name in m.setting("activations")]
    require(0 < steps <= _MOST_STEPS, set(activations) <= {"Tanh", "Relu", "Sigmoid"}, m.setting("hidden_size", width))
    require(not m.get("lengths") or set(m.setting("sequence_lens")) == {steps})
    everything, lasts = [], []
    for side in range(directions):
        w, r = (op.Transpose(op.Gather(weight, side), perm=[1, 0]) for weight in (m.w, m.r))
        driven = op.MatMul(m.x, w)
        if m.get("bias"):
            driven = op.Add(driven, op.ReduceSum(op.reshape(op.Gather(m.bias, side), (2, width)), axes=[0], keepdims=0))
        state, states = m.get("state") and op.sliced(m.state, 0, side, side + 1), op.split(driven, 0, steps)
        for step in range(steps)[:: -1 if side or m.setting("direction") == "reverse" else 1]:
            total = op.Add(states[step], op.MatMul(state, r)) if state else states[step]
            state = states[step] = op.several(1, activations[side], total)[0]
        everything.append(op.reshape(op.joined(states, 0), resized((steps, directions, batch, width), 1, 1)))
        lasts += [state] if state else []
    results = op.joined(everything, 1), op.joined(lasts, 0)
    return {old: new for old, new in zip(m.root.outputs, results, strict=False) if old}


@lowering(
    "coupled_gates",
    "an LSTM whose forget gate has the input gate's weights, negated",
    Op("LSTM", "x", Constant("w"), Constant("r"), "bias?", "lengths?", "state?", "cell?", "peepholes?"),
    "refuse=LSTM.input_forget x[3,2,4] W[1,8,4] R[1,8,2]: y = LSTM<hidden_size=2, input_forget=1>(x, W, R)",
    "refuse=LSTM.input_forget x[3,2,4] W[2,8,4] R[2,8,2] B[2,16] P[2,6]:"
    ' y, h, c = LSTM<hidden_size=2, input_forget=1, direction="bidirectional">(x, W, R, B, "", "", "", P)',
)
def coupled_gates(m: Match, op: Sketch) -> Replacement:
    """One minus a Sigmoid is the Sigmoid of the negative. The gates are stored as input, output, forget and cell."""
    require(m.setting("input_forget"), set(m.setting("activations", [b"Sigmoid"])[::3]) == {b"Sigmoid"})
    width, inputs = length(m.r, -1), list(m.root.inputs)

    def coupled(weight: Array) -> Array:
        gates = weight.reshape(len(weight), -1, width, *weight.shape[2:]).copy()
        gates[:, 2::4] = -gates[:, 0::4]
        return gates

    for slot in (1, 2, 3, 7):
        if weight := m.root.input(slot):
            require(weight.is_constant)
            inputs[slot] = op.derived(weight, coupled)
    results = op.twin(m.root, inputs, m.root.attributes.replace(input_forget=0))
    return {old: new for old, new in zip(m.root.outputs, results, strict=True) if old}
