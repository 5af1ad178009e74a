"""Every kind of node, at and around its split, against a walk in plain Python."""

import operator

import numpy as np
import pytest

from sampan import native
from sampan.errors import OperandError
from sampan.graph.value import Value
from sampan.ops.steps import WeightSteps
from sampan.ops.trees.forest import MEMBER, Forest

VALUES = [-np.inf, -1, -0.0, 0.1, float(np.float32(0.1)), 1, 2, np.inf, np.nan]
COMPARISONS = [operator.le, operator.lt, operator.ge, operator.gt, operator.eq, operator.ne]


def random_forest(seed, aggregate, nodes=40, leaves=9):
    rng = np.random.default_rng(seed)
    modes, votes = rng.integers(0, 7, nodes), rng.choice([np.nan, 0, -1.5, 2, 7], (leaves, 3))
    children = [rng.choice([*range(node + 1, nodes), *range(-leaves, 0)], 2) for node in range(nodes)]
    return Forest(
        roots=np.array([0, 1, -2, *rng.integers(0, nodes, seed % 9)]),
        features=rng.integers(0, 4, nodes),
        modes=modes,
        splits=rng.choice(VALUES, nodes),
        members=tuple(
            tuple(rng.choice(VALUES[:-1], rng.integers(0, 5)).tolist()) for _ in range((modes == MEMBER).sum())
        ),
        children=np.array(children),
        missing_is_true=rng.random(nodes) < 0.5,
        votes=votes,
        aggregate=aggregate,
    )


def walked(forest, row):
    members, votes = dict(zip(np.flatnonzero(forest.modes == MEMBER), forest.members, strict=True)), []
    for at in forest.roots:
        while at >= 0:
            x = float(row[forest.features[at]])
            holds = x in members[at] if at in members else COMPARISONS[forest.modes[at]](x, forest.splits[at])
            at = forest.children[at, int(forest.missing_is_true[at] if np.isnan(x) else holds)]
        votes.append(forest.votes[~at])
    given = [column[~np.isnan(column)] for column in np.transpose(votes)]
    if forest.aggregate in ("min", "max"):
        return [getattr(column, forest.aggregate)() if column.size else 0 for column in given]
    return [column.sum() / (len(votes) if forest.aggregate == "mean" else 1) for column in given]


@pytest.mark.parametrize("aggregate", ["sum", "mean", "min", "max"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rows", [1, 5, 150])
def test_random_forests(aggregate, dtype, rows):
    steps = WeightSteps(native.KernelContext(native.kernel_set(native.chosen_instruction_set()), 2))
    for seed in range(12):
        forest, data = (
            random_forest(seed, aggregate),
            np.random.default_rng(seed).choice(VALUES, (rows, 4)).astype(dtype),
        )
        got = forest.apply(steps, Value.of(data)).memory.reshape(rows, 3)
        np.testing.assert_allclose(got, [walked(forest, row) for row in data], 1e-6)


@pytest.mark.parametrize(
    ("field", "value", "fault"), [("children", 0, "cycle"), ("children", 40, "not exist"), ("features", -1, "feature")]
)
def test_unsound_trees_are_refused(field, value, fault):
    forest = random_forest(0, "sum")
    getattr(forest, field)[:] = value
    with pytest.raises(OperandError, match=fault):
        forest.output_dtypes(np.dtype(np.float32))
