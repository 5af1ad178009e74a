"""The bodies of operators that are defined by other operators."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...errors import OperandError
from ...graph.dtypes import DType, is_container
from ..protobuf import Message
from .data import type_code


def domain_of(message: Message, field: int) -> str:
    return "" if message.text(field) == "ai.onnx" else message.text(field)


def read_opsets(message: Message, field: int) -> dict[str, int]:
    return {domain_of(entry, 1): entry.integer(2) for entry in message.messages(field)}


def local_functions(model: Message) -> dict[tuple[str, str, str], Message]:
    """By domain, name and overload."""
    return {(domain_of(f, 10), f.text(1), f.text(13)): f for f in model.messages(25)}


def is_function(domain: str, kind: str, opset: int) -> bool:
    import onnx

    schema: Any = onnx.defs.has(kind, opset, domain) and onnx.defs.get_schema(kind, opset, domain)
    return bool(schema and (schema.has_function or schema.has_context_dependent_function))


def standard_function(
    node: Message, attributes: Mapping[str, Message], opset: int, dtypes: Sequence[DType | None]
) -> Message | None:
    """The body that the standard gives this node, if any, with the defaults of its attributes."""
    import onnx
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

    kind, domain = node.text(4), domain_of(node, 7)
    if not is_function(domain, kind, opset) or any(dtype is not None and is_container(dtype) for dtype in dtypes):
        return None
    schema: Any = onnx.defs.get_schema(kind, opset, domain)
    if schema.has_function:
        data = schema.get_function_with_opset_version(_nearest(schema.function_opset_versions, opset))
    else:
        call = onnx.NodeProto(op_type=kind, domain=domain, input=node.texts(1), output=node.texts(2))
        for name, attribute in attributes.items():
            try:
                call.attribute.append(onnx.AttributeProto.FromString(bytes(attribute.data)))
            except DecodeError:
                raise OperandError(f"the attribute '{name}' is damaged") from None
            call.attribute[-1].name = name
        types = [
            b"" if t is None else onnx.helper.make_tensor_type_proto(type_code(t), None).SerializeToString()
            for t in dtypes
        ]
        version = _nearest(schema.context_dependent_function_opset_versions, opset)
        try:
            data = schema.get_context_dependent_function_with_opset_version(version, call.SerializeToString(), types)
        except (RuntimeError, onnx.shape_inference.InferenceError) as cause:
            raise OperandError(cause) from cause
    if not data:
        return None
    defaults = onnx.FunctionProto(
        attribute_proto=[a.default_value for a in schema.attributes.values() if a.default_value.type]
    )
    return Message(memoryview(data + defaults.SerializeToString()))


def _nearest(versions: Sequence[int], opset: int) -> int:
    """A body names its own opset, so a later one serves where there is no earlier one."""
    return max((version for version in versions if version <= opset), default=min(versions))
