"""Small ONNX models, and ONNX Runtime as an oracle for them."""

import os

import numpy as np
import onnx
from onnx import helper, numpy_helper

import sampan

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype(np.float32)


def node(kind, inputs, outputs="y", **attributes):
    """Names are separated by spaces; `_` stands for one that is left out."""
    names = [["" if name == "_" else name for name in text.split()] for text in (inputs, outputs)]
    return helper.make_node(kind, *names, **attributes)


def graph(nodes, inputs, constants=None, outputs="y", dynamic=True):
    """`inputs` maps names to example arrays, or to (dtype, shape). With `dynamic`, an example fixes only the rank."""
    infos = []
    for name, example in inputs.items():
        if not isinstance(example, tuple):
            example = example.dtype, [None] * example.ndim if dynamic else example.shape
        infos.append(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(example[0])), example[1])
        )
    tensors = [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()]
    return helper.make_graph(
        nodes, "test", infos, [onnx.ValueInfoProto(name=name) for name in outputs.split()], tensors
    )


def model(nodes, inputs, constants=None, outputs="y", opset=21, dynamic=True):
    opsets = [
        helper.make_opsetid("", opset),
        *(helper.make_opsetid(domain, 1) for domain in {n.domain for n in nodes} - {""}),
    ]
    return helper.make_model(
        graph(nodes, inputs, constants, outputs, dynamic), opset_imports=opsets, ir_version=10
    ).SerializeToString()


def oracle(source):
    """ONNX Runtime without its optimisations, as a function from feeds to a list of outputs."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def assert_same(got, want, rtol=1e-4, atol=2e-5):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if want.dtype.kind == "f":
        np.testing.assert_allclose(got, want, rtol, atol)
    else:
        np.testing.assert_array_equal(got, want)


def three_ways(source, **options):
    """Predictors that run the graph as written, operator by operator and then by plans, and the optimised one."""
    ways = [{"optimize": False}, {"optimize": False, "plans": True}, {}]
    return [sampan.load(source, **way, **options) for way in ways]


def check(nodes, feeds, constants=None, *, reference=None, rtol=1e-4, atol=2e-5, **options):
    """Runs one dict of feeds, or a list of them, in all three ways. Returns the optimised predictor.

    `reference` is a function from feeds to a list of outputs; ONNX Runtime if there is none.
    """
    runs = feeds if isinstance(feeds, list) else [feeds]
    source = model(nodes, runs[0], constants, **options)
    reference = reference or oracle(source)
    predictors = three_ways(source, threads=2)
    for run in runs:
        wanted = reference(run)
        for predictor in predictors:
            for got, want in zip(predictor.run(run).values(), wanted, strict=True):
                assert_same(got, want, rtol, atol)
    return predictors[-1]


def types(predictor):
    return [op.type for op in predictor.ops]


def kernels(predictor, feeds, lods=None):
    """The same at every place."""
    steps = predictor.profile(feeds, lods)
    return [step.kernel.removesuffix(" (cpu)") for step in steps if step.kernel not in ("upload", "download")]
