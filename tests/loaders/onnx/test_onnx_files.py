"""The wire-format reader against the onnx package, and the forms that files come in."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import sampan
from sampan.loaders import protobuf
from sampan.loaders.onnx import proto
from support.models import check, model, node, noise

DTYPES = "float16 float32 float64 bool int8 uint8 int16 uint16 int32 uint32 int64 uint64".split()


def test_fields_have_the_numbers_of_the_standard():
    pending = [(proto.ModelProto, onnx.ModelProto.DESCRIPTOR)]
    for ours, theirs in pending:
        for name, field in vars(ours).items():
            if isinstance(field, protobuf.Field):
                assert field.number == theirs.fields_by_name[name].number, (ours, name)
            if hasattr(field, "parse"):
                inner = type(field.parse(memoryview(b""))), theirs.fields_by_name[name].message_type
                pending += [inner] * (inner not in pending)
    assert proto.TypeProto in dict(pending)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("raw", [False, True])
def test_tensors_read_as_onnx_reads_them(dtype, raw):
    limits = np.iinfo(dtype) if "int" in dtype else np.finfo(dtype if "float" in dtype else "float16")
    array = np.array([[limits.min, 0, 1], [limits.max, 100, 1]], dtype)
    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = helper.make_tensor("c", kind, array.shape, array.tobytes() if raw else array.ravel(), raw)
    result = sampan.load(model([node("Constant", "", value=tensor)], {})).run({})["y"]
    assert result.dtype == dtype
    np.testing.assert_array_equal(result, numpy_helper.to_array(tensor))


def test_a_newer_ir_version_unsorted_nodes_and_initializers_among_the_inputs():
    nodes = [node("Neg", "s"), node("Add", "x c", "s")]
    loaded = onnx.load_from_string(model(nodes, {"x": noise(2), "c": noise(2)}, {"c": np.float32([1, 2])}))
    loaded.ir_version = 99
    predictor = sampan.load(loaded.SerializeToString())
    assert predictor.get_input_names() == ["x"]
    assert predictor.run({"x": [1, 1]})["y"].tolist() == [-2, -3]


@pytest.mark.parametrize(
    ("opset", "old"),
    [
        (7, node("Upsample", "x", scales=[1.0, 1.0, 2.0, 1.5])),
        (7, node("Slice", "x", starts=[1], ends=[-1], axes=[3])),
        (7, node("Pad", "x", pads=[0, 0, 1, 0, 0, 0, 0, 2], value=3.0)),
        (7, node("Clip", "x", min=-0.5)),
        (9, node("ReduceL2", "x", axes=[1, 3], keepdims=0)),
        (10, node("Resize", "x scales", mode="linear")),
        (10, node("Resize", "x scales")),
        (11, node("Unsqueeze", "x", axes=[-1, 0])),
        (11, node("Split", "x", "y z", axis=3, split=[1, 4])),
    ],
)
def test_older_opsets(opset, old):
    check([old], {"x": noise(1, 2, 4, 5)}, {"scales": np.float32([1, 1, 0.6, 2])}, opset=opset)
