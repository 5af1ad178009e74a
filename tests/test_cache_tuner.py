from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sampan
from sampan import native
from sampan.runtime import tuner
from sampan.runtime.arena import SHARED_HOT_REGION
from support.models import model, node, noise

WIDTHS = [16, 64, 16, 48, 32, 96, 16, 32, 16]
NODES = [node("MatMul", f"t{i} w{i}", f"t{i + 1}") for i in range(8)] + [node("Concat", "t2 t4 t8", axis=1)]
SOURCE = model(NODES, {"t0": noise(1, 16)}, {f"w{i}": noise(*WIDTHS[i : i + 2]) / 3 for i in range(8)})
FEEDS = {"t0": noise(256, 16)}
BUDGET = 100 << 10  # the tensors are 16 to 96 KB


def run(predictor, times=1):
    return [predictor.run(FEEDS)["y"] for _ in range(times)]


@pytest.mark.parametrize("budget", [0, 1, 20 << 10, 70 << 10, BUDGET, 1 << 30])
@pytest.mark.parametrize("locked", [False, True])
def test_the_budget_bounds_the_hot_region_and_changes_no_bit(budget, locked):
    predictor = sampan.load(SOURCE, l3_size=budget, l3_locked=locked)
    for result in run(predictor, 6):
        np.testing.assert_array_equal(result, run(sampan.load(SOURCE, l3_size=0))[0])
    hot = predictor.stats()["l3"]["hot_bytes"]
    assert hot <= budget and (hot > 0) == (budget > 1)


def test_a_recurring_shape_settles_on_the_fastest_placement_within_five_runs():
    predictor = sampan.load(SOURCE, l3_size=BUDGET)
    run(predictor)
    assert predictor.stats()["l3"]["choices"] == []
    run(predictor, 4)
    [report] = predictor.stats()["l3"]["choices"]
    assert len(report["seconds"]) > 1 and report["shapes"] == {"t0": [256, 16]}
    assert report["choice"] == min(report["seconds"], key=report["seconds"].get)
    clone = predictor.clone()
    run(clone, 5)
    assert clone.stats()["l3"]["choices"] == [report]


@pytest.mark.parametrize("options", [{"l3_size": BUDGET, "l3_autotune": False}, {"l3_size": "1GB"}, {"l3_size": 0}])
def test_nothing_is_timed_when_off_or_when_all_fits(options):
    predictor = sampan.load(SOURCE, **options)
    run(predictor, 6)
    assert predictor.stats()["l3"]["choices"] == []


def test_choices_are_bounded(monkeypatch):
    monkeypatch.setattr(tuner, "MOST_CHOICES", 2)
    predictor = sampan.load(SOURCE, l3_size=BUDGET)
    for rows in (250, 251, 252):
        for _ in range(5):
            predictor.run({"t0": noise(rows, 16)})
    assert [report["shapes"]["t0"][0] for report in predictor.stats()["l3"]["choices"]] == [251, 252]


def test_locked_predictors_take_turns_in_one_region():
    SHARED_HOT_REGION.release()
    wanted = run(sampan.load(SOURCE))[0]
    predictors = [sampan.load(SOURCE, l3_size="1MB", l3_locked=True) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        for results in pool.map(lambda predictor: run(predictor, 30), predictors):
            assert all((result == wanted).all() for result in results)
    run(predictors[0])
    stats = predictors[0].stats()
    assert (stats["arena_bytes"], stats["l3"]["hot_bytes"]) == (0, SHARED_HOT_REGION.used)


@pytest.mark.parametrize("rule", [tuner.LARGEST, tuner.BUSIEST, tuner.EARLIEST])
def test_buffers_that_live_together_never_overlap(rule):
    generator = np.random.default_rng(0)
    first, sizes = generator.integers(0, 60, 80), generator.integers(1, 5000, 80)
    last = first + generator.integers(0, 9, 80)
    lifetimes = [(i, first[i], last[i], 2, i) for i in range(80)]
    plan = native.Plan(native.Program([], [], [], lifetimes), sizes.tolist(), np.zeros((80, 2), np.int64), [])
    regions = plan.place(native.enum(rule), 12_000)
    base, start = plan.locations.T
    assert 0 < regions[0] <= 12_000 and (start + sizes <= np.array(regions)[base - 1]).all()
    clash = (base[:, None] == base) & (first[:, None] <= last) & (start[:, None] < start + sizes)
    assert (clash & clash.T).sum() == 80  # each with itself alone
