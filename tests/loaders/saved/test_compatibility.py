"""Files that an earlier release wrote must keep working, however the operators are rearranged."""

import subprocess
import sys

import numpy as np
import pytest

import sampan
from sampan.graph.fields import CLASSES
from sampan.loaders.saved.container import VERSION
from sampan.ops.catalog import import_operators
from sampan.ops.reductions.normalization import Softmax
from support import ROOT
from support.models import model, node, noise
from support.recordings import tensors
from support.saved import FOLDER, first_node, kept_cases, repacked, same_bits, saved_bytes, unpacked

CASES = kept_cases()


def types_in(value):
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    own = {value["type"]} if isinstance(value, dict) and "type" in value else set()
    return own.union(*map(types_in, children))


def test_no_file_can_name_a_mere_base_class():
    import_operators()
    released = set().union(*[types_in(unpacked(case["file:model.sampan"].tobytes())[0]) for case in CASES.values()])
    bases = {name for name, cls in CLASSES.items() if cls.__subclasses__()}
    assert bases <= released <= CLASSES.keys(), "declare a base class with abstract=True"


@pytest.mark.parametrize("has_sources", [True, False])
def test_a_new_process_finds_classes_by_their_saved_names(has_sources):
    script = f"""
import sys
from sampan.ops import catalog
if not {has_sources}:
    catalog._homes = dict
print(*[catalog.saved_class(name).__name__ for name in ("Hardmax", "Activation", "Shape")])
print("sampan.ops.images.detection" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.split() == ["Hardmax", "GateFunction", "ShapeOf", str(not has_sources)]


def softmax_file(**fields):
    source = model([node("Softmax", "x")], {"x": noise(2, 3)})
    document, weights = unpacked(saved_bytes(sampan.load(source)))
    [stored] = document["graph"]["nodes"]
    document["graph"]["nodes"] = [{key: stored[key] for key in ("type", "name", "inputs", "outputs")} | fields]
    return repacked(document, weights)


def test_a_field_that_a_file_lacks_takes_its_default():
    x = noise(2, 3)
    np.testing.assert_allclose(sampan.load(softmax_file()).run({"x": x})["y"].sum(-1), 1, 1e-6)
    np.testing.assert_allclose(sampan.load(softmax_file(axis=0)).run({"x": x})["y"].sum(0), 1, 1e-6)


def test_a_field_without_a_default_is_needed():
    document, weights, stored = first_node("Cast")
    del stored["to"]
    with pytest.raises(sampan.ModelError, match="it lacks 'to'"):
        sampan.load(repacked(document, weights))


def test_a_changed_meaning_is_upgraded_and_then_checked(monkeypatch):
    def upgrade(cls, stored, version):
        assert version == VERSION
        return {"axis": stored["axis_from_one"] - 1}

    first, far = softmax_file(axis_from_one=1), softmax_file(axis_from_one=100)
    monkeypatch.setattr(Softmax, "upgrade", classmethod(upgrade))
    np.testing.assert_allclose(sampan.load(first).run({"x": noise(2, 3)})["y"].sum(0), 1, 1e-6)
    with pytest.raises(sampan.ModelError, match="axis must be a whole number from -64 to 64, not 99"):
        sampan.load(far)


def test_version_1_files_give_their_results(isa):
    for name, case in CASES.items():
        outputs, (wanted, lods) = (
            sampan.load(case["file:model.sampan"].tobytes()).run(*tensors(case, 0, "in")),
            tensors(case, 0, "out"),
        )
        assert (list(outputs), outputs.lods) == (list(wanted), lods), name
        for got, want in zip(outputs.values(), wanted.values(), strict=True):
            assert got.shape == want.shape, name
            if want.dtype.kind == "f":
                np.testing.assert_allclose(got, want, *[2e-3 if want.itemsize == 2 else 1e-4] * 2, err_msg=name)
            else:
                assert got.tolist() == want.tolist(), name


def test_saving_a_saved_model_changes_no_result():
    for name, case in CASES.items():
        first = sampan.load(case["file:model.sampan"].tobytes())
        second, given = sampan.load(saved_bytes(first)), tensors(case, 0, "in")
        assert same_bits(second.run(*given), first.run(*given)), name


def test_a_version_1_file_agrees_with_its_original():
    original, saved = map(sampan.load, [ROOT / "models/digits.onnx", FOLDER / "digits-version1.sampan"])
    feeds = {"image": np.linspace(0, 1, 128, dtype=np.float32).reshape(2, 1, 8, 8)}
    assert (saved.inputs, saved.outputs) == (original.inputs, original.outputs)
    np.testing.assert_allclose(saved.run(feeds)["logits"], original.run(feeds)["logits"], 1e-5, 1e-5)
