"""Matrix products."""

from string import ascii_letters

from layoutopt.algebra.sizes import Shape, Size
from layoutopt.graph.model import Node
from layoutopt.rules.frames import Frame, Layout
from layoutopt.rules.signature import NotProvenError, Rule, Signature, letters, shape_of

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
        batch = letters(max(ranks) - 2).upper()
        return [Signature((batch + "mk", batch + "kn"), (batch + "mn",), grouping=f"[({batch})(m)(k)(n)]")]
    rest, n = letters(max(ranks) - 1).upper(), N if min(ranks) == 2 else ""
    if ranks[0] >= ranks[1]:
        return [Signature((rest + K, K + n), (rest + n,), grouping=f"[({rest})(k)({n})]", kernel="product")]
    batch, last = rest[:-1], rest[-1]
    grouping = f"[({batch})({n})(k)({last})]"
    return [Signature((n + K, batch + K + last), (batch + n + last,), grouping=grouping, kernel="product")]


def _gemm(node: Node, opset: int) -> list[Signature]:
    flip_a, flip_b = node.attributes.get("transA", 0), node.attributes.get("transB", 0)
    inputs = ("kA" if flip_a else "Ak", "nk" if flip_b else "kn", "An")[: len(node.inputs)]
    fronts = ((0, K),) * bool(flip_a) + ((1, N),) * bool(flip_b)
    return [Signature(inputs, ("An",), grouping="[(A)(k)(n)]", kernel="product", fronts=fronts)]


def _integer_matmul(second: int) -> Rule:
    def describe(node: Node, opset: int) -> list[Signature]:
        rank = len(shape_of(node))
        parameters = [index for index, value in enumerate(node.inputs) if value and index not in (0, second)]
        if rank < 2 or len(shape_of(node, second)) not in (2, rank) or any(shape_of(node, i)[1:] for i in parameters):
            return []
        vectors = {index for index in parameters if shape_of(node, index) not in ((), (1,))}
        per_column = {3} if second == 1 else {4, 5}
        if len(shape_of(node, second)) == 2 and vectors <= per_column:
            rest = letters(rank - 1).upper()
            labels = {0: rest + K, second: K + N} | dict.fromkeys(vectors, N)
            return [
                Signature(tuple(map(labels.get, range(len(node.inputs)))), (rest + N,), grouping=f"[({rest})(k)(n)]")
            ]
        batch = letters(rank - 2).upper()
        inputs = (batch + "mk", *[None] * (second - 1), batch + "kn")
        return [Signature(inputs, (batch + "mn",), whole="mkn", grouping=f"[({batch})mkn]")]

    return Rule(
        "contract",
        "abmk, abkn -> abmn",
        "batch axes; a constant's rows and columns, unless scales are per row",
        describe,
    )


def einsum_terms(node: Node) -> tuple[tuple[str, ...], str]:
    """The labels of each input and of the result, with any ellipsis spelled out."""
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
    if any(len(term) != len(shape_of(node, i)) for i, term in enumerate(inputs)):
        raise NotProvenError
    return tuple(inputs), output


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
}
