"""The package keeps to docs/architecture.md: imports point down its layers, and one package knows cffi."""

import ast
from collections import defaultdict
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

import sampan

ROOT = Path(sampan.__file__).parent
LAYERS = [
    "__init__ __main__",
    "cli",
    "deploy generation lite ort backend paddle_inference",
    "predictor overriding stream compiler config feeds handles array_files json_values",
    "loaders unpadding",
    "passes analysis state",
    "runtime",
    "ops",
    "graph",
    "native",
]  # and below them all, the small modules that any layer may use
STAND_INS = {"lite", "ort", "backend.py", "paddle_inference.py"}  # other engines have chosen their names


@cache
def imports():
    return list(_imports())


def _imports():
    """Each module's top-level name in the package, with every module that it imports, at any depth of its code."""
    for path in ROOT.rglob("*.py"):
        parts = path.relative_to(ROOT).with_suffix("").parts
        package = ".".join(("sampan", *parts[:-1]))
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from ((parts, f"{module}.{alias.name}") for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from ((parts, alias.name) for alias in node.names)


def test_no_import_points_back():
    depth = {name: level for level, names in enumerate(LAYERS) for name in names.split()}
    bottom, backwards = len(LAYERS), set()
    for parts, module in imports():
        package, _, inner = module.partition(".")
        target = inner.partition(".")[0]
        if target != "_ffi" and not (ROOT / target).is_dir() and not (ROOT / f"{target}.py").exists():
            target = "__init__"
        if package == "sampan" and depth.get(target, bottom) < depth.get(parts[0], bottom):
            backwards.add(("/".join(parts), module))
    assert backwards == set()


def test_only_the_native_package_knows_cffi():
    knowing = {parts[0] for parts, module in imports() if {"cffi", "_ffi", "ffi"} & set(module.split("."))}
    assert knowing <= {"native", "_ffi"} and "native" in knowing


def test_a_public_class_name_means_one_thing():
    places = defaultdict(list)
    for path in ROOT.rglob("*.py"):
        if path.relative_to(ROOT).parts[0] not in STAND_INS:
            for node in ast.parse(path.read_text("utf-8")).body:
                if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                    places[node.name].append(str(path.relative_to(ROOT)))
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}
