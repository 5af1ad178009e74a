import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sampan
from sampan import native
from sampan.cli import main
from sampan.runtime import choices, layouts
from sampan.runtime.arena import SHARED_HOT_REGION
from sampan.runtime.device import DeviceContext
from sampan.runtime.segment import SegmentRunner
from sampan.runtime.tuner import LEAST_GAIN
from support.models import model, node, noise

WIDTHS = [16, 64, 16, 48, 32, 96, 16, 32, 16]
NODES = [node("MatMul", f"t{i} w{i}", f"t{i + 1}") for i in range(8)] + [node("Concat", "t2 t4 t8", axis=1)]
SOURCE = model(NODES, {"t0": noise(1, 16)}, {f"w{i}": noise(*WIDTHS[i : i + 2]) / 3 for i in range(8)})
FEEDS = {"t0": noise(256, 16)}
BUDGET = 300 << 10  # the tensors are 16 to 96 KB


def run(predictor, times=1):
    return [predictor.run(FEEDS)["y"] for _ in range(times)]


@pytest.mark.parametrize("budget", [0, 1, 20 << 10, 70 << 10, 100 << 10, BUDGET, 1 << 30])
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
    assert report["seconds"][report["choice"]] <= LEAST_GAIN * min(report["seconds"].values())
    clone = predictor.clone()
    run(clone, 5)
    assert clone.stats()["l3"]["choices"] == [report]


@pytest.mark.parametrize("options", [{"l3_size": BUDGET, "l3_autotune": False}, {"l3_size": "1GB"}, {"l3_size": 0}])
def test_nothing_is_timed_when_off_or_when_all_fits(options):
    predictor = sampan.load(SOURCE, **options)
    run(predictor, 6)
    assert predictor.stats()["l3"]["choices"] == []


def test_choices_are_bounded(monkeypatch):
    monkeypatch.setattr(choices, "MOST_CHOICES", 2)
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


@pytest.mark.parametrize("rule", [layouts.LARGEST, layouts.BUSIEST, layouts.EARLIEST])
def test_buffers_that_live_together_never_overlap(rule):
    generator = np.random.default_rng(0)
    first, sizes = generator.integers(0, 60, 80), generator.integers(1, 5000, 80)
    last = first + generator.integers(0, 9, 80)
    lifetimes = [(i, first[i], last[i], 2, i) for i in range(80)]
    plan = native.KernelPlan(
        native.KernelProgram([], [], [], lifetimes), sizes.tolist(), np.zeros((80, 2), np.int64), []
    )
    regions = plan.place(native.enum(rule), 12_000)
    base, start = plan.locations.T
    assert 0 < regions[0] <= 12_000 and (start + sizes <= np.array(regions)[base - 1]).all()
    clash = (base[:, None] == base) & (first[:, None] <= last) & (start[:, None] < start + sizes)
    assert (clash & clash.T).sum() == 80  # each with itself alone


def test_a_long_program_is_placed_without_overlaps():
    first = np.arange(5000)
    sizes, last = first % 7 * 100 + 1, first + first % 5
    lifetimes = [(i, first[i], last[i], 2, i) for i in range(5000)]
    plan = native.KernelPlan(
        native.KernelProgram([], [], [], lifetimes), sizes.tolist(), np.zeros((5000, 2), np.int64), []
    )
    assert sum(plan.place(native.enum(layouts.LARGEST), 1000)) < 5000
    base, start = plan.locations.T
    for gap in range(1, 5):
        together = (first[gap:] <= last[:-gap]) & (base[gap:] == base[:-gap])
        apart = (start[gap:] >= (start + sizes)[:-gap]) | (start[:-gap] >= (start + sizes)[gap:])
        assert together.any() and apart[together].all()


@pytest.mark.parametrize(("rival_seconds", "wins"), [(0.5, True), (0.99, False), (2.0, False)])
def test_a_rival_must_be_clearly_faster_than_the_fixed_rule(monkeypatch, rival_seconds, wins):
    timed, names = SegmentRunner._timed, []

    def scripted(runner, plan, layout, callers):
        timed(runner, plan, layout, callers)
        names.append(layout.name)
        return 1.0 if layout.name == names[0] else rival_seconds

    monkeypatch.setattr(SegmentRunner, "_timed", scripted)
    predictor = sampan.load(SOURCE, l3_size=BUDGET)
    run(predictor, 9)
    [report] = predictor.stats()["l3"]["choices"]
    assert len(names) <= 4 and report["choice"] == names[wins]


def test_a_timeout_stops_the_search_for_rivals_and_later_runs_go_on_with_it(monkeypatch):
    predictor, unhurried = sampan.load(SOURCE, l3_size=BUDGET), sampan.load(SOURCE, l3_size=BUDGET)
    [wanted] = run(predictor)
    run(unhurried, 5)
    depth_first, set_deadline, devices, tried = layouts._depth_first, DeviceContext.set_deadline, [], []

    def remembered(device, deadline):
        devices.append(device)
        set_deadline(device, deadline)

    def using_up_the_time(plan, cache, settings):
        tried.append(cache)
        if math.isfinite(devices[-1].deadline):
            devices[-1].deadline = 0
        return depth_first(plan, cache, settings)

    monkeypatch.setattr(DeviceContext, "set_deadline", remembered)
    monkeypatch.setattr(layouts, "_depth_first", using_up_the_time)
    for runs in (1, 2):
        with pytest.raises(sampan.SampanError, match="timeout"):
            predictor.run(FEEDS, timeout=1000)
        assert len(tried) == len(set(tried)) == runs
    np.testing.assert_array_equal(run(predictor, 4)[-1], wanted)
    [report], [reference] = (each.stats()["l3"]["choices"] for each in (predictor, unhurried))
    assert list(report["seconds"]) == list(reference["seconds"])


def test_tuning_never_grows_the_arena():
    predictor = sampan.load(SOURCE, l3_size=BUDGET)
    run(predictor)
    first = predictor.stats()["arena_bytes"]
    run(predictor, 6)
    assert predictor.stats()["arena_bytes"] == first


def test_the_deprecated_setter_warns_and_forwards():
    config = sampan.Config(SOURCE, l3_locked=True)
    with pytest.warns(DeprecationWarning, match="set_xpu_l3_cache_method"):
        config.set_xpu_workspace_l3_size_per_thread(1 << 20)
    cache = sampan.create_predictor(config).stats()["l3"]
    assert (cache["size"], cache["locked"]) == (1 << 20, False)


def test_the_arena_shrinks_after_an_outlier_but_not_while_it_recurs():
    predictor, large = sampan.load(SOURCE, l3_size=0), {"t0": noise(10_000, 16)}
    run(predictor)
    usual = predictor.stats()["arena_bytes"]
    for _ in range(5):
        predictor.run(large)
        run(predictor, 6)
        assert predictor.stats()["arena_bytes"] > 30 * usual
    run(predictor, 11)
    assert predictor.stats()["arena_bytes"] == usual


def test_a_saved_model_keeps_its_choices(tmp_path, capsys):
    (tmp_path / "model.onnx").write_bytes(SOURCE)
    arguments = [str(tmp_path / "model.onnx"), "-o", str(tmp_path / "model.sampan"), "--l3-size", str(BUDGET)]
    assert main(["optimize", *arguments, "--shape", "256,16"]) == 0
    assert "1 tuned shapes" in capsys.readouterr().out
    predictor = sampan.load(tmp_path / "model.sampan", l3_size=BUDGET)
    [report] = predictor.stats()["l3"]["choices"]
    run(predictor, 6)
    assert predictor.stats()["l3"]["choices"] == [report]  # with the same times, so nothing was timed again
