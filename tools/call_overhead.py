"""Times a run of a one-operator model in sampan and in ONNX Runtime, taking turns."""

import os
import timeit
from statistics import median

import numpy as np
from onnx import TensorProto, helper

import sampan

CALLS, ROUNDS = 2000, 41


def one_operator(kind: str, inputs: list[str]) -> bytes:
    infos = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 16]) for name in [*inputs, "y"]]
    graph = helper.make_graph([helper.make_node(kind, inputs, ["y"])], kind, infos[:-1], infos[-1:])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()


def main() -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    for kind, inputs in (("Relu", ["a"]), ("Add", ["a", "b"])):
        model, feeds = one_operator(kind, inputs), {name: np.ones((1, 16), np.float32) for name in inputs}
        names = {"ours": sampan.load(model), "theirs": onnxruntime.InferenceSession(model), "feeds": feeds}
        timers = [timeit.Timer(call, globals=names) for call in ("ours.run(feeds)", "theirs.run(None, feeds)")]
        rounds = [[1e6 * timer.timeit(CALLS) / CALLS for timer in timers] for _ in range(ROUNDS)]
        ours, theirs = map(median, zip(*rounds, strict=True))
        print(
            f"{kind}: sampan {ours:.2f} us, ONNX Runtime {theirs:.2f} us, ratio {median(a / b for a, b in rounds):.2f}"
        )


if __name__ == "__main__":
    main()
