"""Each fusion around the integer kernels, and its near misses, which must be left alone or still be right."""

import numpy as np
import pytest

import sampan
from support.models import check, kernels, model, node, noise, types
from support.saved import reloaded


def small(*shape, seed=0):
    """Weights of 7 bits, which ONNX Runtime multiplies without saturating on any CPU."""
    return np.asarray(noise(*shape, seed=seed) * 63).astype(np.int8)


def pixels(*shape, seed=0):
    return np.asarray(noise(*shape, seed=seed) * 127 + 128).astype(np.uint8)


def powers(*shape):
    """Scales that round nothing, so that every order of operations gives the same result."""
    return np.asarray(2 ** np.rint(noise(*shape) - 6), np.float32)


DATA = {"xs": np.float32(1 / 32), "xz": np.uint8(120)}
RESULT = {"ys": np.float32(1 / 8), "yz": np.uint8(100)}
DEQUANTIZE, QUANTIZE = node("DequantizeLinear", "x xs xz", "a"), node("QuantizeLinear", "r ys yz")


def dynamic_layer(scales, tail=(), outputs="y", **extra):
    nodes = [
        node("DynamicQuantizeLinear", "x", "q s z"),
        node("MatMulInteger", "q w z", "sums"),
        node("Cast", "sums", "real", to=1),
        node("Mul", "s ws", "factor"),
        node("Mul", "real factor", "p"),
        node("Add", "b p", "t" if tail else "y"),
        *tail,
    ]
    runs = [{"x": noise(rows, 12)} | extra for rows in (12, 1)[: 1 + (scales.shape != (12, 1) and not extra)]]
    return check(nodes, runs, {"w": small(12, 12), "ws": scales, "b": noise(12)}, outputs=outputs), runs[0]


@pytest.mark.parametrize("shape", [(), (12,), (1, 1, 12)])
def test_dynamic_layer_takes_two_steps(isa, shape):
    tail = [node("Add", "t r", "u"), node("Gelu", "u")]
    predictor, feeds = dynamic_layer(powers(*shape), tail, **({"r": noise(12, 12)}))
    assert kernels(predictor, feeds) == ["dynamic_quantize", "integer_product"]


@pytest.mark.parametrize("tapped", ["sums", "real", "factor", "p"])
def test_dynamic_layer_keeps_what_is_read_elsewhere(tapped):
    dynamic_layer(powers(12), outputs="y " + tapped)


def test_dynamic_layer_with_scales_for_rows():
    dynamic_layer(powers(12, 1))


@pytest.mark.parametrize("shape", [(12, 1), (2, 12, 12)])
def test_residual_that_broadcasts(shape):
    dynamic_layer(powers(12), [node("Add", "t r", "u"), node("Relu", "u")], r=noise(*shape))


@pytest.mark.parametrize(("shape", "steps"), [((), 1), ((4, 1, 1), 1), ((4,), 2)])
def test_dynamic_convolution(shape, steps):
    nodes = [
        node("DynamicQuantizeLinear", "x", "q s z"),
        node("ConvInteger", "q w z", "sums", pads=[1] * 4),
        node("Cast", "sums", "real", to=1),
        node("Mul", "ws s", "factor"),
        node("Mul", "factor real"),
    ]
    predictor = check(nodes, {"x": noise(1, 3, 4, 4)}, {"w": small(4, 3, 3, 3), "ws": powers(*shape)})
    assert types(predictor)[1] == "IntegerConv"
    assert (len(predictor.ops) == 2) == (steps == 1)


@pytest.mark.parametrize("activation", ["Relu", "Abs", "Identity"])
@pytest.mark.parametrize("residual", [(2, 20, 5, 5), (20, 1, 5)])
def test_qdq_convolution_is_one_operator(isa, activation, residual):
    nodes = [
        DEQUANTIZE,
        node("DequantizeLinear", "w ws wz", "b", axis=0),
        node("DequantizeLinear", "bias bs", "c"),
        node("Conv", "a b c", "p", pads=[1] * 4),
        node("Add", "p skip", "s"),
        node(activation, "s", "r"),
        QUANTIZE,
    ]
    constants = {"w": small(20, 3, 3, 3), "ws": powers(20), "wz": small(20) // 8}
    constants |= {"bias": small(20).astype(np.int32), "bs": np.float32(1 / 64)}
    feeds = {"x": pixels(2, 3, 5, 5), "skip": small(*residual) / np.float32(16)}
    [fused] = types(check(nodes, feeds, DATA | RESULT | constants))
    assert fused.startswith("IntegerConv+Add") and fused.endswith("Quantize")


@pytest.mark.parametrize(
    ("transposed", "scales", "attributes", "fuses"),
    [
        (0, (), {}, True),
        (0, (8,), {"axis": 1}, True),
        (1, (8,), {"axis": -2}, True),
        (0, (8,), {"axis": 0}, False),
        (1, (8,), {"axis": 1}, False),
        (0, (2, 8), {"axis": 0, "block_size": 4}, False),
    ],
)
def test_qdq_gemm_needs_one_scale_for_each_column(transposed, scales, attributes, fuses):
    weights = node("DequantizeLinear", "w ws", "b", **attributes)
    nodes = [DEQUANTIZE, weights, node("Gemm", "a b c", "r", transB=transposed, alpha=0.5), QUANTIZE]
    constants = {"w": small(8, 8), "ws": powers(*scales), "c": powers(8)}
    predictor = check(nodes, [{"x": pixels(rows, 8)} for rows in (8, 1, 0)], DATA | RESULT | constants)
    assert (types(predictor) == ["IntegerMatMul+Quantize"]) == fuses


def test_weights_that_the_graph_quantises_itself():
    nodes = [node("QuantizeLinear", "w ws wz", "q"), node("DequantizeLinear", "q ws wz", "b")]
    constants = {"w": noise(8, 5), "ws": powers(), "wz": np.int8(3)}
    predictor = check([*nodes, DEQUANTIZE, node("MatMul", "a b")], {"x": pixels(2, 3, 8)}, DATA | constants)
    assert types(predictor) == ["IntegerMatMul"]


@pytest.mark.parametrize(
    ("changes", "outputs", "fed"),
    [
        ({"xs": powers(8), "xz": pixels(8)}, "y", ""),
        ({"ys": powers(8) * 8, "yz": pixels(8)}, "y", ""),
        ({"yz": np.int16(-5)}, "y", ""),
        ({"w": small(2, 8, 8)}, "y", ""),
        ({}, "y a b r", ""),
        ({}, "y", "xs"),
        ({}, "y", "yz"),
        ({}, "y", "w"),
    ],
)
def test_qdq_near_misses(changes, outputs, fed):
    nodes = [DEQUANTIZE, node("DequantizeLinear", "w ws", "b"), node("MatMul", "a b", "r"), QUANTIZE]
    constants = DATA | RESULT | {"w": small(8, 8), "ws": powers()} | changes
    feeds = {"x": pixels(8, 8)} | {name: np.asarray(constants.pop(name)) for name in fed.split()}
    check(nodes, feeds, constants, outputs=outputs)


def test_padding_with_zero_is_not_padding_with_the_zero_point():
    nodes = [node("Pad", "x pads", "p"), node("ConvInteger", "p w xz")]
    check(nodes, {"x": pixels(1, 2, 4, 4)}, {"pads": [0, 0, 1, 1] * 2, "w": small(3, 2, 3, 3), "xz": DATA["xz"]})


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("kind", "activation", "other", "kernel"),
    [
        ("Add", "Identity", (3, 1403), "add_bytes"),
        ("Add", "Relu", (3, 1403), "add_bytes"),
        ("Add", "Relu", (1403,), "map"),
        ("Add", "Abs", (3, 1403), "map"),
        ("Sub", "Identity", (3, 1403), "map"),
    ],
)
def test_conversions_join_chains(isa, dtype, kind, activation, other, kernel):
    nodes = [DEQUANTIZE, node("DequantizeLinear", "o os", "b"), node(kind, "b a", "s"), node(activation, "s", "r")]
    feeds = {"x": pixels(3, 1403).astype(dtype), "o": small(*other)}
    constants = {"xs": powers(), "xz": dtype(9), "os": powers() / 2, "ys": powers(), "yz": dtype(30)}
    predictor = check([*nodes, QUANTIZE], feeds, constants)
    assert (len(predictor.ops), kernels(predictor, feeds)[-1]) == (1, kernel)


def residual_block(dtype, activation="Relu", channels=83, groups=1, other=None, outputs="y", **changes):
    """A quantised convolution, whose bytes are added to others. ONNX Runtime's integer kernels are not involved."""
    nodes = [
        DEQUANTIZE,
        node("DequantizeLinear", "w ws", "b", axis=0),
        node("Conv", "a b", "p", group=groups),
        node("QuantizeLinear", "p ps pz", "q"),
        node("DequantizeLinear", "q qs pz", "c"),
        node("DequantizeLinear", "o os oz", "d"),
        node("Add", "d c", "s"),
        node(activation, "s", "r"),
        QUANTIZE,
    ]
    scales = {"xs": 1 / 32, "ps": 1 / 64, "qs": 1 / 64, "os": 1 / 16, "ys": 1 / 32}
    constants = {name: np.float32(scale) for name, scale in scales.items()} | {"ws": powers(channels)}
    constants |= {"w": small(channels, 5 if groups == 1 else 1, 1, 1), "xz": dtype(20), "pz": dtype(61)}
    constants |= {"oz": dtype(7), "yz": dtype(33)} | changes
    feeds = {"x": pixels(2, 5 if groups == 1 else groups, 6, 5).astype(dtype)}
    feeds["o"] = pixels(*other or (2, channels, 6, 5), seed=1).astype(constants["oz"].dtype)
    source = model(nodes, feeds, constants, outputs=outputs)
    reference = lambda feeds: list(sampan.load(source, optimize=False).run(feeds).values())  # noqa: E731
    return check(nodes, feeds, constants, outputs=outputs, reference=reference), feeds


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    "options", [{}, {"activation": "Identity"}, {"groups": 83}, {"other": (83, 1, 5)}, {"other": (3, 2, 83, 6, 5)}]
)
def test_a_sum_of_bytes_ends_its_product(isa, dtype, options):
    predictor, feeds = residual_block(dtype, **options)
    assert types(predictor) == ["IntegerConv+Add+Quantize"]
    assert ("map" in kernels(predictor, feeds)) == ("other" in options)
    np.testing.assert_array_equal(reloaded(predictor).run(feeds)["y"], predictor.run(feeds)["y"])


@pytest.mark.parametrize(
    "changes",
    [{"qs": np.float32(1 / 8)}, {"oz": np.int8(3)}, {"os": np.float32(-1)}, {"os": np.float32(16)}, {"outputs": "y q"}],
)
def test_sums_of_bytes_that_stay_apart(changes):
    assert len(residual_block(np.uint8, **changes)[0].ops) == 2


@pytest.mark.parametrize("scale", [-0.125, 2.0**-140])
def test_an_output_scale_that_cannot_be_folded(isa, scale):
    nodes = [DEQUANTIZE, node("DequantizeLinear", "w ws", "b"), node("MatMul", "a b", "p"), node("Relu", "p", "r")]
    constants = DATA | RESULT | {"w": small(8, 70), "ws": powers(), "ys": np.float32(scale)}
    feeds = {"x": pixels(9, 8)}
    real = ((feeds["x"] - 120.0) / 32 @ constants["w"] * constants["ws"]).clip(0)
    expected = (np.rint(real / scale) + 100).clip(0, 255).astype(np.uint8)
    check([*nodes, QUANTIZE], feeds, constants, reference=lambda _: [expected])


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("shape", "window"),
    [
        ((2, 83, 9, 8), {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}),
        ((1, 3, 17), {"kernel_shape": [2], "dilations": [3], "strides": [2], "ceil_mode": 1}),
        ((1, 16, 4, 5, 3), {"kernel_shape": [2, 3, 2], "pads": [1, 0, 1, 0, 2, 1]}),
    ],
)
def test_maxima_are_taken_of_bytes(isa, dtype, shape, window):
    nodes = [DEQUANTIZE, node("MaxPool", "a", "r", **window), node("QuantizeLinear", "r xs xz")]
    feeds = {"x": pixels(*shape).astype(dtype)}
    predictor = check(nodes, feeds, DATA | {"xz": dtype(9)})
    assert (types(predictor), {*kernels(predictor, feeds)} - {"copy"}) == (["MaxPool"], {"integer_pool"})


@pytest.mark.parametrize(
    ("move", "result", "expected"),
    [
        (node("Transpose", "a", "r"), "xs xz", ["Transpose"]),
        (node("Flatten", "a", "r"), "xs xz", ["Flatten"]),
        (node("Concat", "a a", "r", axis=1), "xs xz", ["Concat"]),
        (node("Concat", "a b", "r", axis=1), "xs xz", ["ByteTable", "Concat"]),
        (node("Transpose", "a", "r"), "ys yz", ["Dequantize", "Transpose", "QuantizeUint8"]),
        (node("AveragePool", "a", "r", kernel_shape=[2]), "xs xz", ["Dequantize", "AveragePool", "QuantizeUint8"]),
    ],
)
def test_bytes_are_moved_as_they_are(move, result, expected):
    nodes = [DEQUANTIZE, node("DequantizeLinear", "o ys yz", "b"), move, node("QuantizeLinear", "r " + result)]
    feeds = {"x": pixels(2, 3, 8) & 0xFE, "o": pixels(2, 3, 8, seed=1)}
    assert types(check(nodes, feeds, DATA | RESULT)) == expected


SWISH = [
    DEQUANTIZE,
    node("Sigmoid", "a", "gate"),
    node("QuantizeLinear", "gate gs", "q"),
    node("DequantizeLinear", "q gs", "g"),
    node("Mul", "a g", "p"),
    node("Mul", "p k", "r"),
    QUANTIZE,
]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("factor", [(), (1, 1, 1)])
def test_functions_of_one_byte_become_a_table(isa, dtype, factor):
    constants = DATA | RESULT | {"xz": dtype(20), "gs": np.float32(1 / 255), "k": powers(*factor) * 100}
    runs = [{"x": np.arange(rows * 259).reshape(rows, 259).astype(dtype)} for rows in (1, 33, 0)]
    assert types(check(SWISH, runs, constants)) == ["ByteTable"]


@pytest.mark.parametrize(("factor", "outputs", "fed"), [((9,), "y", False), ((), "y q p", False), ((), "y", True)])
def test_table_near_misses(factor, outputs, fed):
    constants, varying = DATA | RESULT | {"gs": np.float32(1 / 255)}, {"k": np.asarray(powers(*factor) * 100)}
    feeds = {"x": pixels(4, 9)}
    check(SWISH, feeds | varying if fed else feeds, constants if fed else constants | varying, outputs=outputs)


def test_two_tensors_of_bytes_make_no_table():
    nodes = [DEQUANTIZE, node("DequantizeLinear", "o xs xz", "b"), node("Sub", "a b", "r"), QUANTIZE]
    assert "ByteTable" not in types(check(nodes, {"x": pixels(9), "o": pixels(9, seed=1)}, DATA | RESULT))


def contrib(kind, inputs, **attributes):
    return [node(kind, inputs, domain="com.microsoft", **attributes)]


@pytest.mark.parametrize(
    ("kind", "inputs", "attributes"),
    [
        ("QLinearAdd", "x xs xz o os oz ys yz", {}),
        ("QLinearMul", "x xs xz o os oz ys yz", {}),
        ("QLinearSigmoid", "x xs xz fine none", {}),
        ("QLinearLeakyRelu", "x xs xz ys yz", {"alpha": 0.25}),
        ("QLinearSoftmax", "x xs xz fine none", {"axis": 1, "opset": 13}),
        ("QLinearSoftmax", "x xs xz fine none", {"axis": 2, "opset": 11}),
        ("QLinearConcat", "ys yz x xs xz o os oz", {"axis": 1}),
        ("QLinearWhere", "mask x xs xz o os oz ys yz", {}),
        ("QLinearGlobalAveragePool", "x xs xz os yz", {}),
        ("QLinearAveragePool", "x xs xz os yz", {"kernel_shape": [3, 3], "pads": [1] * 4, "strides": [2, 1]}),
    ],
)
def test_operators_between_conversions(kind, inputs, attributes):
    """The scales are chosen so that no result lies on a tie, which ONNX Runtime's arithmetic may round otherwise."""
    constants = {"xs": np.float32(0.03137), "xz": np.uint8(120), "os": np.float32(0.01713), "oz": np.uint8(7)}
    constants |= {"ys": np.float32(0.07219), "yz": np.uint8(100), "fine": np.float32(1 / 256), "none": np.uint8(0)}
    constants |= {"o": pixels(2, 3, 4, 5, seed=1), "mask": noise(4, 5) > 0}
    check(contrib(kind, inputs, **attributes), {"x": pixels(2, 3, 4, 5)}, constants)


@pytest.mark.parametrize("bias", [None, (6,), (1, 6), (5, 1), (5, 6), ()])
@pytest.mark.parametrize("result", ["", " ys yz"])
def test_qgemm(bias, result):
    constants = DATA | RESULT | {"w": small(6, 9), "ws": powers(6), "wz": np.zeros(6, np.int8)}
    constants["c"] = small(*bias or ()).astype(np.int32) * 50
    inputs = f"x xs xz w ws wz {'_' if bias is None else 'c'}{result}"
    check(contrib("QGemm", inputs, transA=1, transB=1, alpha=0.5), {"x": pixels(9, 5)}, constants)


@pytest.mark.parametrize("scales", [(), (1,), (7,)])
def test_products_that_give_floats(scales):
    constants = DATA | {"w": small(9, 7), "ws": powers(*scales), "wz": small(*scales) // 8, "b": noise(7)}
    predictor = check(contrib("MatMulIntegerToFloat", "x w xs ws xz wz b"), {"x": pixels(2, 5, 9)}, constants)
    assert types(predictor) == ["IntegerMatMul"]
    predictor = check(contrib("DynamicQuantizeMatMul", "x w ws wz b"), {"x": noise(2, 5, 9)}, constants)
    assert types(predictor) == ["DynamicQuantize", "IntegerMatMul"]


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("zeros", ["_", "z"])
def test_weights_of_few_bits(bits, zeros):
    constants = {"w": pixels(5, 3, 2 * bits), "s": powers(5, 3), "z": pixels(5, -(-3 * bits // 8)), "b": noise(5)}
    nodes = contrib("MatMulNBits", f"x w s {zeros} _ b", K=40, N=5, bits=bits, block_size=16)
    check(nodes, {"x": noise(2, 3, 40)}, constants)


def test_channels_last_is_refused():
    nodes = contrib("QLinearGlobalAveragePool", "x xs xz ys yz", channels_last=1)
    with pytest.raises(sampan.ModelError, match="with channels_last"):
        sampan.load(model(nodes, {"x": pixels(1, 2, 2, 3)}, DATA | RESULT))
