"""A quick slice of tools/fuzz, and each fault that it or a reader has found."""

import random
from collections import Counter
from functools import cache
from itertools import islice

import numpy as np
import pytest

import sampan
from fuzz import deployments, media, onnx_models, paddle_models, requests, saved_models
from fuzz.cases import outcome
from sampan import native
from sampan.errors import OperandError
from sampan.graph.value import Value
from sampan.ops.host.strings import RegexFullMatch
from sampan.ops.steps import Steps
from support.models import assert_same, check, model, node, noise
from support.programs import load_program, op


@cache
def onnx_target():
    return onnx_models.OnnxTarget(onnx_models.own_seeds())


TARGETS = {
    "onnx": (150, onnx_target),
    "paddle-protobuf": (120, lambda: paddle_models.PaddleTarget(paddle_models.ProtobufProgram, "[dl]e[cv]*")),
    "paddle-json": (120, lambda: paddle_models.PaddleTarget(paddle_models.JsonProgram, "sa*")),
    "saved": (120, lambda: saved_models.SavedTarget(islice(onnx_target().unchanged(random.Random(0)), 0, 90, 4))),
    "deployment": (100, deployments.DeploymentTarget),
    "request": (400, lambda: requests.request_target),
    "raw-request": (200, lambda: requests.raw_target),
    "media": (100, lambda: media.media_target),
}


@pytest.mark.cpu
@pytest.mark.parametrize("name", TARGETS)
def test_a_case_ends_in_a_result_or_an_error(name):
    count, target = TARGETS[name][0], TARGETS[name][1]()
    stages = Counter(outcome(target(random.Random(number))) for number in range(count))
    assert stages["ran"] > count / 20 and stages["refused"] > count / 20


def test_a_case_with_another_ending_is_a_fault(monkeypatch):
    monkeypatch.setattr("sampan.feeds.FeedChecker.arrays", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        for number in range(100):
            outcome(requests.request_target(random.Random(number)))


def run(nodes, feeds, constants=None, opset=21, **options):
    return sampan.load(model(nodes, feeds, constants, opset=opset), **options).run(feeds)["y"]


def test_a_range_whose_operands_differ_in_type():
    with pytest.raises(sampan.ModelError, match="one type"):
        run(
            [node("Range", "start limit step")],
            {"start": np.array(0), "limit": np.array(99), "step": np.array(1, np.int8)},
        )


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("edge", [np.nan, np.inf, 3e38])
def test_a_crop_that_lies_nowhere(mode, edge):
    resize = node("Resize", "x region _ sizes", mode=mode, coordinate_transformation_mode="tf_crop_and_resize")
    assert run([resize], {"x": noise(5)}, {"region": np.float32([edge, edge]), "sizes": [3]}).tolist() == [0, 0, 0]


def test_pooling_of_planes_in_bands():
    nodes, x = [node("MaxPool", "x", "a", kernel_shape=[1, 2, 2]), node("Neg", "a")], {"x": noise(1, 2, 65, 65, 3)}
    np.testing.assert_array_equal(run(nodes, x, l3_size=1 << 17), run(nodes, x, l3_size=0))


def test_a_group_count_that_only_a_reshape_names():
    nodes = [
        node("Reshape", "x groups", "a"),
        node("LayerNormalization", "a one", "b", axis=2),
        node("Shape", "x", "s"),
    ]
    constants = {"groups": [0, (1 << 32) - 1, -1], "one": np.float32([1])}
    with pytest.raises(sampan.InputError, match="cannot be reshaped"):
        run([*nodes, node("Reshape", "b s")], {"x": noise(1, 4, 2)}, constants)


def test_instance_normalisation_with_narrow_factors():
    feeds, factors = {"x": noise(1, 5, 4)}, noise(5).astype(np.int8) + 2
    wide = run([node("InstanceNormalization", "x s s")], feeds, {"s": factors.astype(np.float32)})
    assert_same(run([node("InstanceNormalization", "x s s")], feeds, {"s": factors}), wide)


def test_no_kernel_gets_elements_of_another_width():
    narrow, wide = (Value.dense((4,), np.dtype(dtype)) for dtype in ("int8", "float32"))
    with pytest.raises(ValueError, match="cannot read int8 as float"):
        native.kernel("softmax").encode({"in": narrow, "out": wide}, [])
    with pytest.raises(OperandError, match="int8 stands where float32 belongs"):
        Steps().copy(narrow, wide)


def test_batch_normalisation_of_no_channels():
    nodes = [node("Conv", "x w", "a"), node("BatchNormalization", "a c c c c")]
    assert run(nodes, {"x": noise(1, 0, 5)}, {"w": noise(0, 0, 3), "c": noise(0)}).shape == (1, 0, 3)


def test_an_attribute_that_only_the_onnx_package_reads():
    source = model(
        [node("SoftmaxCrossEntropyLoss", "x ids", reduction="sum")], {"x": noise(1, 1), "ids": np.array([0])}
    )
    with pytest.raises(sampan.ModelError, match="'reduction' is damaged"):
        sampan.load(source.replace(b"sum\xa0\x01\x03", b"sum\x2a\x01\xff"))


def test_a_long_vector_that_a_shape_depends_on():
    nodes = [node("Range", "zero count one", "all"), node("ReduceMax", "all", "size"), node("Expand", "x size")]
    constants = {"zero": np.array(0), "one": np.array(1)}
    check(nodes, [{"x": noise(1), "count": np.array(count)} for count in (300_000, 200_000)], constants)


def test_a_message_does_not_list_a_whole_tensor():
    with pytest.raises(sampan.InputError, match=r"not \[(1, ){64}\.\.\.\]"):
        run([node("Tile", "x repeats")], {"x": noise(2)}, {"repeats": np.ones(100, np.int64)})


def test_more_axes_than_numpy_iterates_over():
    texts = run([node("Cast", "x", to=8)], {"x": np.full([1] * 33, 2.5, np.float32)})
    assert (texts.ndim, texts.item()) == (33, "2.5")


def test_a_slice_whose_step_is_no_integer():
    with pytest.raises(sampan.InputError, match="must be integers"):
        run([node("Slice", "x zero end zero step")], {"x": noise(4)}, {"zero": [0], "end": [4], "step": [2.0]})


@pytest.mark.parametrize("kind", ["Expand", "Reshape", "Tile", "Squeeze", "Unsqueeze", "ReduceSum", "Pad"])
def test_an_operand_of_very_many_axes(kind):
    with pytest.raises(sampan.InputError, match="100,000 sizes or axes, and the limit is 128"):
        run([node(kind, "x shape")], {"x": noise(2)}, {"shape": np.full(100_000, 3)})


def test_a_pattern_that_only_a_saved_file_can_hold():
    with pytest.raises(OperandError, match="pattern is not valid"):
        RegexFullMatch(pattern="(a").compute(np.array(["a"], object))


def test_numpy_warns_of_nothing():
    """The tests turn the engine's warnings into errors."""
    empty = {"x": np.zeros((2, 0))}
    assert run([node("LayerNormalization", "x one")], empty, {"one": np.ones(1)}).shape == (2, 0)
    assert np.isinf(run([node("Pad", "x", pads=[1, 0], value=1e30)], {"x": np.float16([])}, opset=7)).all()


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (op("fake_quantize_dequantize_abs_max", "X=x", bit_length=1 << 40), "1 to 64 bits"),
        (op("fake_channel_wise_dequantize_max_abs", "X=x Scales=x", quant_bits=(1 << 40,)), "1 to 64 bits"),
        (op("unfold", "X=x", "Y=y", kernel_sizes=(9,) * 12, dilations=(1,) * 12, paddings=(0,) * 4), "two axes"),
        (op("im2sequence", "X=x Y=sizes", kernels=(2, 2)), "NaN"),
    ],
)
def test_paddle_attributes_and_values(operation, message):
    feeds = {"x": noise(2, 2, 6, 7), "sizes": np.full((2, 2), np.nan, np.float32)}
    with pytest.raises(sampan.SampanError, match=message):
        load_program([operation], feeds).run(feeds)


@pytest.mark.parametrize("name", ["1", '""', '"\\ud800"'])
def test_a_json_variable_without_a_name(name):
    tensor = '{"#": "0.t_dtensor", "D": [{"#": "0.t_f32"}, [1]]}'
    ops = f'[{{"#": "p", "A": [0, 0, 0, {name}], "O": {{"%": 1, "TT": {tensor}}}}}]'
    with pytest.raises(sampan.ModelError, match="damaged"):
        sampan.load(f'{{"program": {{"regions": [{{"blocks": [{{"ops": {ops}}}]}}]}}}}'.encode())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("to", "wanted"), [(1, [4, 0]), (7, [4, 0]), (9, [True, True]), (17, [4, 0]), (22, [4, 0])])
def test_a_cast_of_complex_numbers(to, wanted):
    assert run([node("Cast", "x", to=to)], {"x": np.complex64([4 + 1j, 2j])}).tolist() == wanted
