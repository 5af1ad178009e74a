"""Records what Paddle computes for the cases of paddle_cases.toml: record_paddle.py [GROUP ...]

Run it twice: with paddlepaddle 2.6 for protobuf models, and with paddlepaddle 3 for JSON ones.
"""

import argparse
import math
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

import numpy as np
import paddle

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from support.recordings import FOLDER, read_archive, write_archive

FORMAT = "protobuf" if paddle.__version__.startswith("2.") else "json"
RUNS = 2


def operator(kind: str, inputs: dict[str, Any], outputs: str = "Out", **attributes: Any) -> list[Any]:
    """An operator of Paddle 2 that its Python interface does not reach. An output is SLOT or SLOT:DTYPE."""
    block, slots = paddle.static.default_main_program().current_block(), {}
    for slot, _, dtype in (output.partition(":") for output in outputs.split()):
        slots[slot] = block.create_var(name=paddle.utils.unique_name.generate(kind), dtype=dtype or "float32")
    block.append_op(type=kind, inputs=inputs, outputs=slots, attrs=attributes)
    return list(slots.values())


def weights(*shape: int) -> Any:
    return paddle.static.create_parameter(shape, "float32")


def draw(description: list[str], run: int, random: Any) -> Any:
    kind, *sizes = description
    shape = [int(size.split(":")[min(run, size.count(":"))]) for size in sizes]
    dtype, _, bounds = kind.partition("@")
    low, high = map(int, (bounds or "-2..2").split(".."))
    if dtype != "float32":
        return random.integers(low, high, shape).astype(dtype)
    return random.uniform(low, high, shape).astype(np.float16).astype(np.float32)  # short mantissas compress


def randomize(program: Any, random: Any) -> None:
    """Paddle's own initial values are zeros and ones, or make the activations of a deep model vanish."""
    for parameter in program.global_block().all_parameters():
        shape = list(parameter.shape)
        if len(shape) < 2:
            values = random.uniform(*((-0.3, 0.3) if ".b_" in parameter.name else (0.5, 1.2)), shape)
        else:
            values = random.normal(0, (shape[0] if len(shape) == 2 else math.prod(shape[1:])) ** -0.5, shape)
        tensor = paddle.static.global_scope().find_var(parameter.name).get_tensor()
        tensor.set(values.astype(np.float16).astype(np.float32), paddle.CPUPlace())


def build(group: dict[str, Any]) -> tuple[list[Any], list[Any], list[str]]:
    """The inputs and outputs of one program for all expressions of a group, and a label for each output."""
    names = {"paddle": paddle, "F": paddle.nn.functional, "nn": paddle.nn, "op": operator, "w": weights, "np": np}
    inputs, outputs, labels = [], [], []
    for name, description in group["inputs"].items():
        kind, *sizes = description.split()
        shape = [-1 if ":" in size else int(size) for size in sizes]
        lod = {"lod_level": 1} if name in group.get("lods", ()) and FORMAT == "protobuf" else {}
        inputs.append(names.setdefault(name, paddle.static.data(name, shape, kind.partition("@")[0], **lod)))
    exec(group.get("setup", ""), names)
    for expression in (group.get("both", "") + group.get(FORMAT, "")).strip().splitlines():
        results = eval(expression, names)
        for position, result in enumerate(results if isinstance(results, list | tuple) else [results]):
            outputs.append(result)
            labels.append(f"{position} of {expression}")
    return inputs, outputs, labels


def record(group: dict[str, Any]) -> dict[str, Any]:
    main, startup, executor = paddle.static.Program(), paddle.static.Program(), paddle.static.Executor("cpu")
    with paddle.static.program_guard(main, startup), paddle.utils.unique_name.guard():
        inputs, outputs, labels = build(group)
    executor.run(startup)
    randomize(main, np.random.default_rng(0))
    with tempfile.TemporaryDirectory() as folder:
        clips = not group.get("keep_extras")
        paddle.static.save_inference_model(f"{folder}/model", inputs, outputs, executor, program=main, clip_extra=clips)
        case = {f"file:{path.name}": np.fromfile(path, np.uint8) for path in sorted(Path(folder).iterdir())}
        program, fed, fetched = paddle.static.load_inference_model(f"{folder}/model", executor)
    for run in range(RUNS):
        feeds, random = {}, np.random.default_rng(run)
        for name, description in group["inputs"].items():
            case[f"{run}:in:{name}"] = array = draw(description.split(), run, random)
            feeds[name] = paddle.base.core.LoDTensor() if FORMAT == "protobuf" else paddle.base.core.DenseTensor()
            feeds[name].set(array, paddle.CPUPlace())
            if name in group.get("lods", ()):
                case[f"{run}:inlod:{name}:0"] = np.array(group["lods"][name][run])
                feeds[name].set_lod([group["lods"][name][run]])
        results = executor.run(program, {name: feeds[name] for name in fed}, fetched, return_numpy=False)
        for position, (variable, result) in enumerate(zip(fetched, results, strict=True)):
            name = variable.name if FORMAT == "protobuf" else f"fetch_name_{position}"
            case[f"{run}:out:{name}"] = np.array(result)
            case |= {f"{run}:outlod:{name}:{depth}": np.array(level) for depth, level in enumerate(result.lod())}
    return case | {"labels": np.array(labels)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*")
    parser.add_argument("--cases", type=Path, default=Path(__file__).with_name("paddle_cases.toml"))
    parser.add_argument("--into", type=Path, default=FOLDER)
    args = parser.parse_args()
    paddle.enable_static()
    for name, group in tomllib.loads(args.cases.read_text("utf-8")).items():
        if name in (args.groups or [name]) and ("both" in group or FORMAT in group):
            path = args.into / f"{name}.npz.xz"
            write_archive(path, (read_archive(path) if path.exists() else {}) | {FORMAT: record(group)})


if __name__ == "__main__":
    main()
