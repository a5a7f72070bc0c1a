"""Small models in the shapes of the recipes' own, and a detector."""

import numpy as np
from kit import parse


def _weights(**shapes):
    rng = np.random.default_rng(2)
    return {
        name: (rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype("f") for name, shape in shapes.items()
    }


def voice(width=64, taps=3):
    """Its vocoder reaches 2 frames to either side, then 1 more, and makes 4 samples of each."""
    return parse(
        """(float[1,8,phonemes] text) => (float[1,1,samples] sound) {
        hidden = Conv<auto_pad="SAME_UPPER">(text, encoder)
        level = ReduceMean(hidden, one)  loud = Abs(level)  rounded = Ceil(loud)  durations = Add(rounded, three)
        total = ReduceSum<keepdims=0>(durations)
        [frames] steps = Range(start, total, step)
        ends = CumSum(durations, last)  begins = Sub(ends, durations)
        column = Unsqueeze(steps, one)  begun = GreaterOrEqual(column, begins)  open = Less(column, ends)
        inside = And(begun, open)  flat = Cast<to=1>(inside)  path = Transpose<perm=[0,2,1]>(flat)
        means = MatMul(hidden, path)
        [dice] noise = RandomNormalLike(means)
        latent = Add(means, noise)
        size = Shape(means)  wide = Conv<pads=[2,2]>(latent, first)  rest = Slice(size, two, many)
        shape = Concat<axis=0>(front, rest)  same = Reshape(wide, shape)  active = LeakyRelu(same)
        fine = ConvTranspose<strides=[4]>(active, up)  wave = Conv<pads=[1,1]>(fine, post)  sound = Tanh(wave) }""",
        **_weights(encoder=(8, 8, taps), first=(width, 8, 5), up=(width, 4, 4), post=(1, 4, 3)),
        **{"one": [1], "two": [2], "many": [3], "last": 2, "front": [1, width]},
        **{"three": np.float32(3), "start": np.float32(0), "step": np.float32(1)},
    )


def detector():
    return parse(
        """(float[1,3,16,16] image) => (float[found,4] kept, int64[3] size) {
        features = Conv<strides=[4,4]>(image, stem)  active = Sigmoid(features)  rows = Reshape(active, five)
        corners, scores = Split<axis=1>(rows, parts)  boxes = Transpose<perm=[0,2,1]>(corners)
        [nms] chosen = NonMaxSuppression(boxes, scores, most, half)
        places = Gather<axis=1>(chosen, two)  all = Squeeze(boxes, zero)  kept = Gather(all, places)
        size = Shape(rows) }""",
        **_weights(stem=(5, 3, 4, 4)),
        **{"five": [1, 5, 16], "parts": [4, 1], "most": [8], "half": np.float32([0.5]), "two": 2, "zero": [0]},
    )


def encoder():
    return parse(
        """(int64[batch,tokens] input_ids) => (float[batch,tokens,32] y) {
        x = Gather(table, input_ids)  q = MatMul(x, wq)  k = Transpose<perm=[0,2,1]>(x)
        s = MatMul(q, k)  p = Softmax(s)  a = MatMul(p, x)  m = MatMul(a, wo)  r = Add(m, x)
        y = LayerNormalization(r, gain) }""",
        **_weights(table=(50, 32), wq=(32, 32), wo=(32, 32)),
        gain=np.ones(32, "f"),
    )


def language_model():
    return parse(
        """(int64[1,tokens] ids, float[1,8,256] past) => (float[1,tokens,256] logits, float[1,8,256] present) {
        x = Gather(table, ids)  new = MatMul(x, wk)  keys = Concat<axis=1>(past, new)
        k = Transpose<perm=[0,2,1]>(keys)  s = MatMul(x, k)  p = Softmax(s)  a = MatMul(p, keys)
        logits = MatMul(a, head)  present = Slice(keys, back, end, one) }""",
        **_weights(table=(50, 256), wk=(256, 256), head=(256, 256)),
        **{"back": [-8], "end": [1 << 30], "one": [1]},
    )
