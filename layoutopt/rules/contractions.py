"""Matrix products. Each can be written in several ways, and each way takes its operands in other layouts."""

from itertools import product
from string import ascii_letters

from onnx import TensorProto

from layoutopt.algebra.sizes import Shape, Size, may_be_empty
from layoutopt.graph.dtypes import FLOATS
from layoutopt.graph.model import Node
from layoutopt.graph.quantisation import codes_behind
from layoutopt.rules.frames import Frame, Layout
from layoutopt.rules.signature import NotProvenError, Recipe, Rule, Signature, Subscripts, letters, shape_of

# `k` is summed over, `n` comes from the matrix, and capitals are the other operand's remaining axes.
K, N = "k", "n"


def data_slot(frame: Frame) -> int:
    """Which operand of a product is the data, of any rank. The other is a plain matrix or vector."""
    return 0 if "A" in frame.operands[0].sizes else 1


def around_the_sum(frame: Frame, layout: Layout) -> tuple[Shape, Size, Shape]:
    """The data's stored sizes before the contracted axis, that axis, and the sizes after it."""
    labels, sizes = zip(*frame.axes(data_slot(frame), layout), strict=True)
    at = labels.index(K)
    return sizes[:at], sizes[at], sizes[at + 1 :]


def _matmul(node: Node, opset: int) -> list[Signature]:
    ranks = len(shape_of(node, 0)), len(shape_of(node, 1))
    if min(ranks) < 1 or max(ranks) < 2:
        return []
    if min(ranks) > 2:
        return _batched(node, max(ranks))
    matrix = int(ranks[0] >= ranks[1])
    rest, n = letters(max(ranks) - 1).upper(), N if min(ranks) == 2 else ""
    if matrix == 1:
        own = Signature((rest + K, K + n), (rest + n,), pattern=f"[({rest})(k)({n})]")
    else:
        batch, last = rest[:-1], rest[-1]
        own = Signature((n + K, batch + K + last), (batch + n + last,), pattern=f"[({batch})({n})(k)({last})]")
    own = own._replace(kernel="product")
    if may_be_empty(shape_of(node, 0) + shape_of(node, 1)):
        return [own]

    weight_last = own._replace(pattern=f"[({rest})(k)({n})]", recipe=Recipe.MATMUL)
    weight_first = own._replace(pattern=f"({rest}[({n})(k)])", recipe=Recipe.WEIGHT_FIRST)
    weight, data = node.operand(matrix), node.operand(1 - matrix)
    codes = codes_behind(weight)
    is_conv = n and (codes or weight).is_constant and data.dtype in (TensorProto.FLOAT, TensorProto.FLOAT16)
    conv = [weight_first._replace(recipe=Recipe.CONV)] if is_conv else []
    if codes or codes_behind(data):
        # Runtimes fuse a quantised MatMul only with its weight last, but they fuse a quantised Conv too.
        return [own, *(way._replace(recipe=Recipe.QUANTISED_CONV) for way in conv if codes and codes_behind(data))]
    gemms = _gemms(weight_last, matrix, result_slot=2) if n and data.dtype in FLOATS else []
    return [own, *([] if matrix == 1 else [weight_last]), *conv, weight_first, *gemms]


def _batched(node: Node, rank: int) -> list[Signature]:
    batch = letters(rank - 2).upper()
    own = Signature((batch + "mk", batch + "kn"), (batch + "mn",), pattern=f"[({batch})(m)(k)(n)]")
    if any(codes_behind(node.operand(index)) for index in (0, 1)):
        return [own]
    return [own, own._replace(pattern=f"[({batch})(n)(k)(m)]", recipe=Recipe.MATMUL)]


def _gemms(plain: Signature, matrix: int, result_slot: int) -> list[Signature]:
    """A Gemm takes either operand transposed, and with the two swapped it yields the transposed result."""
    has_bias = len(plain.inputs) > 2
    flips = [[(1 - matrix, K)], [(matrix, N)], [(result_slot, N), *([(2, N)] if has_bias else [])]]
    choices = sorted(product((False, True), repeat=3), key=sum)
    return [
        plain._replace(
            recipe=Recipe.GEMM, fronts=tuple(f for on, flip in zip(choice, flips, strict=True) if on for f in flip)
        )
        for choice in choices
    ]


def _gemm(node: Node, opset: int) -> list[Signature]:
    flip_a, flip_b = node.attributes.get("transA", 0), node.attributes.get("transB", 0)
    inputs = ("kA" if flip_a else "Ak", "nk" if flip_b else "kn", "An")[: len(node.inputs)]
    fronts = ((0, K),) * bool(flip_a) + ((1, N),) * bool(flip_b)
    own = Signature(inputs, ("An",), pattern="[(A)(k)(n)]", kernel="product", fronts=fronts)
    others = _gemms(own, 1, result_slot=len(node.inputs))
    if any(codes_behind(node.operand(index)) for index in (0, 1)):
        others = [other for other in others if (len(node.inputs), N) not in other.fronts]
    return [own, *others]


def _integer_matmul(second: int) -> Rule:
    def describe(node: Node, opset: int) -> list[Signature]:
        rank = len(shape_of(node))
        parameters = [index for index, value in enumerate(node.inputs) if value and index not in (0, second)]
        if rank < 2 or len(shape_of(node, second)) not in (2, rank) or any(shape_of(node, i)[1:] for i in parameters):
            return []
        batch = letters(rank - 2).upper()
        inputs = (batch + "mk", *[None] * (second - 1), batch + "kn")
        return [Signature(inputs, (batch + "mn",), whole="mkn", pattern=f"[({batch})mkn]")]

    return Rule("contract", "abmk, abkn -> abmn", "only batch axes move", describe)


def _einsum(node: Node, opset: int) -> list[Signature]:
    equation = node.attributes.get("equation", "").replace(" ", "")
    left, arrow, result = equation.partition("->")
    terms = left.split(",")
    spans = [len(shape_of(node, index)) - len(term) + 3 for index, term in enumerate(terms) if "..." in term]
    if len(set(spans)) > 1 or len(terms) != len(node.inputs):
        raise NotProvenError
    dots = "".join(letter for letter in ascii_letters if letter not in equation)[: max(spans, default=0)]
    if not arrow:
        result = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    *inputs, output = (term.replace("...", dots) for term in [*terms, result])
    if any(len(set(term)) != len(term) or len(term) != len(shape_of(node, i)) for i, term in enumerate(inputs)):
        raise NotProvenError
    return [Signature(tuple(inputs), (output,), (Subscripts("equation"),), whole="".join(inputs))]


RULES = {
    "MatMul": Rule(
        "contract",
        "abmk, abkn -> abmn",
        "batch axes; a constant's rows and columns; or swapped operands, a 1x1 Conv or a Gemm",
        _matmul,
    ),
    "Gemm": Rule(
        "contract", "mk, kn, mn -> mn", "`transA`, `transB`, swapped operands; a constant's rows and columns", _gemm
    ),
    "MatMulInteger": _integer_matmul(second=1),
    "QLinearMatMul": _integer_matmul(second=3),
    "Einsum": Rule("contract", "as its equation says", "the subscripts", _einsum),
}
