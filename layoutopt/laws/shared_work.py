"""Two nodes that compute the same are one. That shows the other laws what has one source."""

from layoutopt.engine import RESHAPES, Form, Match, Op, Sketch, Stage, Value, law
from layoutopt.engine.proofs import proven, require


@law(
    Form("shared_work", "one node for several that compute the same", default=False),
    Op(["ReduceMean", "GlobalAveragePool", "Transpose", "Gather", *RESHAPES], "x", ...),
    "x[2,3,4]: a = ReduceMean(x, [1])  b = ReduceMean(x, [1])  r = Relu(b)  y = Sub(a, r)",
    stage=Stage.SIMPLIFY,
)
def shared_work(m: Match, op: Sketch) -> Value:
    def look(value: Value | None) -> object:
        return value if value is None or value.numbers is None else (value.numbers.tolist(), value.dtype)

    node = m.root
    wanted = node.op_type, node.domain, node.scope, node.attributes.key, list(map(look, node.inputs))
    twins = (
        n
        for n in m.index.readers[m.x]
        if wanted == (n.op_type, n.domain, n.scope, n.attributes.key, list(map(look, n.inputs)))
    )
    first = proven(next(twins, None))
    require(first is not node, m.x.varies)
    return first.result
