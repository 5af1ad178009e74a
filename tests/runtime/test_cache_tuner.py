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
from sampan.runtime.tactics import TACTICS, fields_of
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


def scripted(monkeypatch, seconds_of):
    """Gives each timed run the seconds that the function returns for its layout's name and its tactics' names."""
    timed, calls = SegmentRunner._timed, []

    def instead(runner, plan, layout, callers):
        timed(runner, plan, layout, callers)
        state = layout.plan.state.tactics
        calls.append(
            (layout.name, [name for name, (field, value) in TACTICS.items() if getattr(state, field) == value])
        )
        return seconds_of(*calls[-1], calls)

    monkeypatch.setattr(SegmentRunner, "_timed", instead)
    return calls


def chosen(predictor):
    [report] = predictor.stats()["l3"]["choices"]
    return report["settled"] and report["choice"]


def test_layouts_are_timed_within_five_runs_and_a_clone_takes_the_settled_choice(monkeypatch):
    calls = scripted(monkeypatch, lambda layout, tactics, calls: 1.0 if layout == calls[0][0] else 0.5)
    predictor = sampan.load(SOURCE, l3_size=BUDGET, threads=1)
    run(predictor)
    assert predictor.stats()["l3"]["choices"] == []
    run(predictor, 4)
    [report] = predictor.stats()["l3"]["choices"]
    assert len(report["seconds"]) > 1 and report["shapes"] == {"t0": [256, 16]} and not chosen(predictor)
    run(predictor, 20)
    assert chosen(predictor) == calls[1][0] != calls[0][0]
    calls.clear()
    run(predictor.clone(), 20)
    assert calls == [(chosen(predictor), [])]


@pytest.mark.parametrize(
    "options", [{"l3_size": BUDGET, "l3_autotune": False}, {"l3_size": "1GB", "threads": 1}, {"l3_size": 0}]
)
def test_nothing_is_timed_when_off_or_without_a_rival(options):
    predictor = sampan.load(SOURCE, **options)
    run(predictor, 30)
    assert predictor.stats()["l3"]["choices"] == []


def test_tactics_add_up_and_are_dropped_when_they_no_longer_gain(monkeypatch):
    gains = {"one_block_a_thread": 0.9, "split_by_columns": 0.9, "split_by_rows": 0.8, "low_blocks": 0.99}
    scripted(monkeypatch, lambda layout, tactics, calls: math.prod(gains.get(name, 1.5) for name in tactics))
    predictor = sampan.load(SOURCE, l3_size="1GB", threads=2)
    run(predictor, 80)
    assert chosen(predictor) == "largest_first+one_block_a_thread+split_by_rows"
    gains.clear()
    run(predictor, 300)
    assert chosen(predictor) == "largest_first"


@pytest.mark.parametrize("seed", range(20))
def test_noise_does_not_make_a_slower_rival_win(monkeypatch, seed):
    noise_of = np.random.default_rng(seed).exponential

    def seconds(layout, tactics, calls):
        return (1.05 if tactics or layout != calls[0][0] else 1) * (1 + noise_of(0.1))

    calls = scripted(monkeypatch, seconds)
    predictor = sampan.load(SOURCE, l3_size=BUDGET, threads=2)
    run(predictor, 80)
    assert chosen(predictor) == calls[0][0]


@pytest.mark.parametrize("tactic", TACTICS)
@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_no_tactic_changes_a_bit(tactic, precision):
    nodes = [node("Conv", "x u", "a", pads=[1] * 4, strides=[2, 2]), node("Conv", "a v", "b"), node("MatMul", "b w")]
    constants = {"u": noise(272, 32, 3, 3), "v": noise(272, 272, 1, 1), "w": noise(15, 70)}
    source = model(nodes, {"x": ("float32", [1, 32, "height", 30])}, constants)
    predictor = sampan.load(source, threads=3, precision=precision, l3_autotune=False)
    for height in (2, 10, 60):
        feeds = {"x": noise(1, 32, height, 30)}
        wanted = predictor.run(feeds)["y"]
        predictor._session().main.runners[0].last.placement.layout.plan.set_tactics(fields_of([tactic]))
        np.testing.assert_array_equal(predictor.run(feeds)["y"], wanted)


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


def test_a_timeout_stops_the_search_for_rivals_and_later_runs_go_on_with_it(monkeypatch):
    predictor, unhurried = (sampan.load(SOURCE, l3_size=BUDGET, threads=1) for _ in range(2))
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
