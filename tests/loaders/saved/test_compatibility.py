"""Files that an earlier release wrote must keep working, however the operators are rearranged."""

import pkgutil
from importlib import import_module

import numpy as np
import pytest

import sampan
from sampan import ops
from sampan.loaders.saved.schema import ENTRIES
from sampan.ops.base import Operator
from support import ROOT
from support.recordings import tensors
from support.saved import FOLDER, kept_cases, same_bits, saved_bytes, unpacked

CASES = kept_cases()

# What is not stored, and why nothing is lost.
DERIVED = {
    "bf16": "the precision is chosen at load",
    "weight_scale": "it is multiplied into float32 panels",
    "rules": "a custom operator is registered by the loading process",
    "results": "it follows from the dtype rule",
}
FIXED = {("ScalarDequantize", "function"), ("SwapLastAxes", "permutation"), ("MatrixAxes", "permutation")}


def declared_fields(cls):
    annotations = {name: kind for base in cls.__mro__ for name, kind in vars(base).get("__annotations__", {}).items()}
    own = {name for name, kind in annotations.items() if "ClassVar" not in str(kind)}
    return own - {"name", "inputs", "outputs", "shape_cache"}


@pytest.mark.parametrize("name", ENTRIES)
def test_an_entry_stores_all_fields_of_its_class(name):
    """A field that is added or renamed needs a new version of the format, and a conversion of the older files."""
    entry = ENTRIES[name]
    declared = {field for field in declared_fields(entry.implementation()) if (name, field) not in FIXED}
    assert declared - DERIVED.keys() <= entry.fields.keys() <= declared


def test_every_operator_has_an_entry():
    for module in pkgutil.walk_packages(ops.__path__, "sampan.ops."):
        import_module(module.name)
    classes = [Operator]
    for cls in classes:
        classes += cls.__subclasses__()
    leaves = {cls for cls in classes if not cls.__subclasses__() and cls.__module__.startswith("sampan.ops.")}
    stored = {entry.implementation() for entry in ENTRIES.values()}
    assert {cls.__name__ for cls in leaves - stored} == {"UnsizedCustom"}  # it is stored as Custom


def types_in(value):
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    own = {value["type"]} if isinstance(value, dict) and "type" in value else set()
    return own.union(*map(types_in, children))


def test_the_files_hold_every_entry():
    """Reading is strict about fields, so they then pin each entry. A new one needs a file in another archive."""
    found = set().union(*[types_in(unpacked(case["file:model.sampan"].tobytes())[0]) for case in CASES.values()])
    assert found == ENTRIES.keys()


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
