"""The messages of the Open Inference Protocol, with its binary tensor extension. All here is pure."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import to_json

from ...errors import InputError, suggestion
from ...graph.dtypes import Array, DType
from ...graph.graph import TensorInfo
from ...graph.lod import Lod, checked_lod
from ...predictor import Outputs
from . import tensors
from .json_reader import LongArray, read_json
from .json_writer import Pieces, json_pieces

VERSION = "1"  # of every model
HEADER_LENGTH = "Inference-Header-Content-Length"
LONGEST_ID = 4096  # characters; the answer repeats it
_LOD_PREFIX = "lod:"  # of a request's parameter, for clients that cannot set those of an input
# Triton's other extensions. To ignore these would give the client something else than it asked for.
_UNSUPPORTED = frozenset({"classification", "priority", "sequence_id", "shared_memory_region"})

_Size = Annotated[int, Field(ge=0, lt=1 << 64)]


class _Object(BaseModel):
    model_config = ConfigDict(strict=True, extra="ignore")


class _Parameters(_Object):
    model_config = ConfigDict(extra="allow")

    binary_data_size: _Size | None = None
    binary_data: bool | None = None
    binary_data_output: bool = False
    timeout: _Size = 0
    lod: Any = None


class _Output(_Object):
    name: str
    parameters: _Parameters | None = None


class _Input(_Output):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    datatype: str
    shape: list[_Size] = Field(max_length=32, fail_fast=True)
    data: list[Any] | LongArray | None = None


class _Request(_Object):
    id: str | None = Field(None, max_length=LONGEST_ID)
    parameters: _Parameters | None = None
    inputs: list[_Input] = Field(fail_fast=True)
    outputs: list[_Output] | None = Field(None, fail_fast=True)


_NO_PARAMETERS = _Parameters()


class InferRequest(NamedTuple):
    id: str | None
    feeds: dict[str, Array]
    lods: dict[str, Lod]
    outputs: dict[str, bool]  # whether each is wanted as binary data
    lods_as_lists: bool  # the protocol's parameters are scalars, so only a client that sent a list gets one
    timeout: float | None  # in seconds


class ModelInterface:
    """A model as its clients see it. Tensors that the protocol cannot carry are left out."""

    def __init__(self, name: str, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]) -> None:
        self.name = name
        self.inputs = {info.name: info for info in inputs if tensors.datatype_of(info.dtype)}
        self.outputs = {info.name: info for info in outputs if tensors.datatype_of(info.dtype)}
        self._datatypes = {info.dtype: tensors.datatype_of(info.dtype) for info in (*inputs, *outputs)}

    def metadata(self) -> dict[str, Any]:
        inputs, outputs = (list(map(self._described, infos.values())) for infos in (self.inputs, self.outputs))
        return {"name": self.name, "versions": [VERSION], "platform": "sampan", "inputs": inputs, "outputs": outputs}

    def _described(self, info: TensorInfo) -> dict[str, Any]:
        shape = [-1] if info.shape is None else [size if type(size) is int else -1 for size in info.shape]
        return {"name": info.name, "datatype": self._datatypes[info.dtype], "shape": shape}

    def parse_request(self, body: bytes, header_length: str | None) -> InferRequest:
        """`header_length` is the text of the HTTP header that says where the JSON ends. Raises only InputError."""
        end = len(body) if header_length is None else _json_end(header_length, len(body))
        if header_length and not end:
            return self._raw_request(memoryview(body))
        request, binary = _validated(body[:end]), memoryview(body)[end:]
        general = _parameters(request.parameters)
        lods = {
            key.removeprefix(_LOD_PREFIX): lod
            for key, lod in (general.model_extra or {}).items()
            if key.startswith(_LOD_PREFIX)
        }
        _check_names([given.name for given in request.inputs], self.inputs, "input")
        _check_names(list(lods), [given.name for given in request.inputs], "input to take a LoD named")
        feeds = {}
        for given in request.inputs:
            parameters = _parameters(given.parameters)
            size = parameters.binary_data_size
            with _about_input(given.name):
                feeds[given.name] = self._tensor(given, self.inputs[given.name].dtype, size, binary)
            binary = binary[size or 0 :]
            if parameters.lod is not None:
                lods[given.name] = parameters.lod
        if len(binary):
            raise InputError(f"The body has {len(binary)} more bytes than the inputs' binary_data_size account for.")
        return InferRequest(
            request.id,
            feeds,
            {name: _lod(name, lod, feeds[name]) for name, lod in lods.items()},
            self._wanted(request.outputs, general.binary_data_output),
            any(isinstance(lod, list) for lod in lods.values()),
            general.timeout / 1e6 or None,
        )

    def _raw_request(self, body: memoryview) -> InferRequest:
        """Triton's request without JSON: the body is the one input, and all outputs are binary."""
        if len(self.inputs) != 1:
            raise InputError(f"A request without JSON suits only a model with one input, not {len(self.inputs)}.")
        ((name, info),) = self.inputs.items()
        with _about_input(name):
            return InferRequest(None, {name: tensors.from_raw(body, info)}, {}, self._wanted(None, True), False, None)

    def _tensor(self, given: _Input, dtype: DType, size: int | None, binary: memoryview) -> Array:
        if given.datatype != self._datatypes[dtype]:
            raise InputError(f"the datatype must be {self._datatypes[dtype]}, not {given.datatype[:40]!r}")
        if given.data is not None and size is None:
            return tensors.from_json(given.data, given.shape, dtype)
        if given.data is not None or size is None:
            raise InputError("it needs either data or the parameter binary_data_size")
        if size > len(binary):
            left = f"only {len(binary)} bytes are left after the JSON, whose length {HEADER_LENGTH} gives"
            raise InputError(f"binary_data_size is {size}, but {left}")
        return tensors.from_binary(binary[:size], given.shape, dtype)

    def _wanted(self, outputs: list[_Output] | None, binary: bool) -> dict[str, bool]:
        if not outputs:
            return dict.fromkeys(self.outputs, binary)
        _check_names([output.name for output in outputs], self.outputs, "output")
        choices = {output.name: _parameters(output.parameters).binary_data for output in outputs}
        return {name: binary if choice is None else choice for name, choice in choices.items()}

    def encode_response(self, request: InferRequest, outputs: Outputs, small: bool) -> tuple[Pieces, int | None]:
        """The body, and the length of its JSON if binary data follows. The JSON of a small one is made at once."""
        described, binary = [], []
        for name, as_binary in request.outputs.items():
            array = outputs[name]
            entry: dict[str, Any] = {"name": name, "datatype": self._datatypes[array.dtype], "shape": array.shape}
            parameters: dict[str, Any] = {}
            if lod := outputs.lods.get(name):
                parameters["lod"] = lod if request.lods_as_lists else to_json(lod).decode()
            if as_binary:
                binary.append(array)
                parameters["binary_data_size"] = tensors.binary_size(array)
            else:
                entry["data"] = array.ravel()
            described.append(entry | {"parameters": parameters} if parameters else entry)
        echo = {} if request.id is None else {"id": request.id}
        response = {"model_name": self.name, "model_version": VERSION, **echo, "outputs": described}
        text = [_dumped(response)].__iter__ if small else partial(json_pieces, response, _dumped)
        if not binary:
            return text, None
        return lambda: chain(text(), *map(tensors.binary_pieces, binary)), sum(map(len, text()))


@contextmanager
def _about_input(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(f"input '{name}': {str(error).rstrip('.')}.") from None


def _dumped(value: Any) -> bytes:
    return to_json(value, inf_nan_mode="strings", fallback=np.ndarray.tolist)


def _json_end(header_length: str, total: int) -> int:
    if not (header_length.isdecimal() and len(header_length) < 20 and int(header_length) <= total):
        raise InputError(f"{HEADER_LENGTH} must be at most {total}, the body's length, not {header_length!r:.40}.")
    return int(header_length)


def _validated(text: bytes) -> _Request:
    try:
        return _Request.model_validate(read_json(text, "data"))
    except ValidationError as invalid:
        fault = invalid.errors(include_input=False)[0]
        where = ".".join(map(str, fault["loc"])).removesuffix(".list[any]") or "The request"
        demand = fault["msg"].replace(" should", " must").removeprefix("Input ")
        cause = "must be an object" if fault["type"] == "model_type" else demand
        raise InputError(f"{where}: {cause}.") from None


def _parameters(given: _Parameters | None) -> _Parameters:
    if given is None:
        return _NO_PARAMETERS
    for name in _UNSUPPORTED.intersection(given.model_extra or ()):
        raise InputError(f"The parameter '{name}' is not supported.")
    return given


def _check_names(names: list[str], valid: Sequence[str] | dict[str, TensorInfo], kind: str) -> None:
    for position, name in enumerate(names):
        if name not in valid:
            raise InputError(f"There is no {kind} {name[:80]!r}. {suggestion(name[:80], valid)}")
        if name in names[:position]:
            raise InputError(f"The {kind} '{name}' is named twice.")


def _lod(name: str, given: Any, array: Array) -> Lod:
    try:
        levels = read_json(given.encode()) if isinstance(given, str) else given
    except InputError as error:
        raise type(error)(f"the LoD of '{name}' must be JSON such as [[0, 3, 7]]. {error}") from None
    return checked_lod(name, levels, array.shape)
