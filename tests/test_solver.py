import math
import random
from itertools import permutations, product

import onnx
import pytest
from kit import optimise
from onnx import helper
from random_graphs import RandomGraph

import layoutopt
from layoutopt.solver import FORBIDDEN, Effort, Problem, Shared, Use, solve


def random_problem(seed, variables, candidates=4, storages=4):
    rng = random.Random(seed)
    sizes = [rng.randint(1, candidates) for _ in range(variables)]

    def use():
        variable = rng.randrange(variables)
        return Use(variable, tuple(rng.randrange(storages) for _ in range(sizes[variable])))

    def shared():
        maker, price = use(), rng.randint(1, 50)
        prices = tuple(
            tuple(
                0 if a == b else FORBIDDEN if a != maker.storages[0] and rng.random() < 0.1 else price
                for b in range(storages)
            )
            for a in range(storages)
        )
        return Shared(maker, tuple(use() for _ in range(rng.choice([1, 1, 2, 7]))), prices)

    costs = [(0, *(rng.choice([0, 0, 5]) for _ in range(size - 1))) for size in sizes]
    return Problem(costs, [(0, *[1] * (size - 1)) for size in sizes], [shared() for _ in range(2 * variables)])


@pytest.mark.parametrize("large_table", [1, 1 << 17], ids=["HiGHS", "elimination"])
@pytest.mark.parametrize("seed", range(25))
def test_brute_force_confirms_the_optimum_and_the_fewest_changes(seed, large_table):
    problem = random_problem(seed, variables=7)

    def rating(choice):
        return problem.cost(choice), sum(map(bool, choice))

    solution = solve(problem, Effort(table_entries=large_table))
    assert solution.optimal
    assert rating(solution.choice) == min(map(rating, product(*(range(len(costs)) for costs in problem.costs))))


def test_a_bound_on_effort_gives_an_allowed_choice_and_says_so():
    problem = random_problem(0, variables=30, candidates=5, storages=5)
    solution = solve(problem, Effort(table_entries=1, branches=0))
    assert not solution.optimal
    assert problem.cost(solution.choice) <= problem.cost([0] * 30)


def test_a_problem_too_large_for_highs_still_improves():
    problem = random_problem(1, variables=12, candidates=12, storages=3)
    solution = solve(problem, Effort(table_entries=20_000, program_columns=0))
    assert not solution.optimal
    assert problem.cost(solution.choice) < problem.cost([0] * 12)


def fewest_bytes_by_brute_force(model, sizes):
    """Tries every order of every node's axes, with no use of the product's rules. Axes have unique labels per node."""
    views = {value.name: (value.name, tuple(range(len(sizes[value.name])))) for value in model.graph.input}
    nodes = []
    for node in model.graph.node:
        attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        if node.op_type == "Transpose":
            root, axes = views[node.input[0]]
            views[node.output[0]] = (root, tuple(axes[axis] for axis in attributes["perm"]))
            continue
        operands = [views[name] for name in node.input]
        rank = len(operands[0][1])
        dropped = [axis % rank for axis in attributes["axes"]] if attributes.get("keepdims") == 0 else []
        nodes.append((node.output[0], operands, [axis for axis in range(rank) if axis not in dropped]))
        views[node.output[0]] = (node.output[0], tuple(range(rank - len(dropped))))

    def storage(root, axes):
        return root, tuple(axis for axis in axes if sizes[root][axis] > 1)

    def cost(orders):
        made = {storage(*views[value.name]) for value in model.graph.input}
        needed = {storage(*views[value.name]) for value in model.graph.output}
        for (name, operands, kept), order in zip(nodes, orders, strict=True):
            made.add(storage(name, [kept.index(axis) for axis in order if axis in kept]))
            needed.update(storage(root, [axes[axis] for axis in order]) for root, axes in operands)
        return sum(1024 + 4 * math.prod(sizes[root]) for root, _ in needed - made)

    return min(map(cost, product(*(permutations(range(len(operands[0][1]))) for _, operands, _ in nodes))))


@pytest.mark.one_in(4)
@pytest.mark.parametrize("seed", range(60))
def test_no_choice_of_permutations_beats_the_result(seed):
    graph = RandomGraph(seed, steps=["unary", "join", "reduce"], symbolic=False, opset=13, rank=3)
    model = graph.build(5)
    inferred = onnx.shape_inference.infer_shapes(model).graph
    values = [*inferred.input, *inferred.value_info, *inferred.output]
    sizes = {value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim] for value in values}
    optimise(model, target="nchw")
    after = layoutopt.optimize(model, target="nchw", verify=False).report.after
    assert after.bytes + 1024 * after.transposes == fewest_bytes_by_brute_force(model, sizes)
