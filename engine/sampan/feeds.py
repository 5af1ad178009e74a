"""Checks and converts a caller's inputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .errors import InputError, printable, suggestion
from .graph.dtypes import STRING, Array, bit_width, content_of, dtype_name, is_container, kind_of, plain_array
from .graph.graph import TensorInfo
from .graph.lod import Lod, checked_lod
from .graph.shapes import Shape, show

_CONTIGUOUS_AND_ALIGNED = 0x101


class FeedChecker:
    """`unused` names inputs that were pruned away: they are accepted, but not needed."""

    def __init__(self, inputs: Sequence[TensorInfo], unused: Sequence[str]) -> None:
        self._inputs, self._unused = inputs, unused
        self._accepted: list[Shape | None] = [None] * len(inputs)

    def arrays(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        if type(feeds) is not dict or len(feeds) != len(self._inputs):
            self._check_names(feeds)
        arrays = {}
        for position, info in enumerate(self._inputs):
            name, dtype, _ = info
            if name not in feeds:
                self._check_names(feeds)
            array = feeds[name]
            clean = type(array) is np.ndarray and array.flags.num & _CONTIGUOUS_AND_ALIGNED == _CONTIGUOUS_AND_ALIGNED
            if not clean or array.dtype != dtype or dtype is STRING:
                array = _converted(array, info)
                if dtype.names:
                    arrays[name] = array
                    continue
            if array.shape != self._accepted[position]:
                _check_shape(array.shape, info)
                self._accepted[position] = array.shape
            arrays[name] = array
        return arrays

    def lods(self, given: Mapping[str, Any], arrays: Mapping[str, Array]) -> dict[str, Lod]:
        if not isinstance(given, Mapping):
            raise InputError("lods must map input names to offsets, such as {'words': [[0, 3, 7]]}.")
        for name in given.keys() - arrays.keys() - set(self._unused):
            raise InputError(f"A LoD is given for {name!r}, which is no input. {suggestion(name, arrays)}")
        return {name: checked_lod(name, lod, arrays[name].shape) for name, lod in given.items() if name in arrays}

    def _check_names(self, feeds: Mapping[str, Any]) -> None:
        names = [info.name for info in self._inputs]
        if not isinstance(feeds, Mapping):
            raise InputError(printable(f"run takes a dict of arrays for {names}, not {type(feeds).__name__}."))
        known = {*names, *self._unused}
        for name in feeds:
            if name not in known:
                raise InputError(f"The model has no input {name!r}. {suggestion(name, names)}")
        if missing := [f"'{info.name}' ({info.describe()})" for info in self._inputs if info.name not in feeds]:
            raise InputError(printable(f"No value is given for the input {', '.join(missing)}."))


def as_array(given: Any, name: str) -> Array:
    try:
        foreign = hasattr(given, "__dlpack__") and not hasattr(given, "__array__")
        return np.from_dlpack(given) if foreign else np.asarray(given, STRING if _holds_texts(given) else None)
    except (ValueError, TypeError, RuntimeError, BufferError, OverflowError) as error:
        raise InputError(f"input '{name}' cannot be read as an array: {error}") from None


def _holds_texts(given: Any) -> bool:
    """NumPy would give each the room of the longest, and drop the zero characters at their ends."""
    while isinstance(given, list | tuple) and given:
        given = given[0]
    return isinstance(given, str | bytes)


def _container(given: Any, info: TensorInfo, subject: str) -> Any:
    content = info._replace(dtype=content_of(info.dtype))
    if is_container(info.dtype, "optional"):
        return None if given is None else _converted(given, content)
    if is_container(info.dtype, "sequence") and isinstance(given, list | tuple):
        return [_converted(item, content) for item in given]
    if is_container(info.dtype, "map") and isinstance(given, Mapping):
        return {key: _converted(item, content) for key, item in given.items()}
    wanted = "dict" if is_container(info.dtype, "map") else "list"
    raise InputError(f"{subject}, so it takes a {wanted}, not {type(given).__name__}.")


def _converted(given: Any, info: TensorInfo) -> Any:
    subject = printable(f"input '{info.name}' must be {dtype_name(info.dtype)}")
    if is_container(info.dtype):
        return _container(given, info, subject)
    # NumPy takes bytes for one text.
    array = as_array(memoryview(given) if isinstance(given, bytes) and info.dtype != STRING else given, info.name)
    source, target = kind_of(array.dtype), kind_of(info.dtype)
    untyped = isinstance(given, list | tuple | int)  # Python's integers are as good as its floats
    if target in "iu" and source in "iu":
        count = 1 << bit_width(info.dtype)
        lowest = -count // 2 if target == "i" else 0
        for value in (int(array.min()), int(array.max())) if array.size else ():
            if not lowest <= value < lowest + count:
                raise InputError(f"{subject}, but holds {value}, which is out of that type's range.")
    elif info.dtype == STRING and source in "OSU":
        texts = [item.decode(errors="replace") if isinstance(item, bytes) else item for item in array.ravel().tolist()]
        for item in (item for item in texts if not isinstance(item, str)):
            raise InputError(f"{subject}, but holds a value of type {type(item).__name__}.")
        array = np.array(texts, STRING).reshape(array.shape)
    elif source != target and not (untyped and (array.size == 0 or (source, target) == ("i", "f"))):
        raise InputError(f"{subject}, but is {dtype_name(array.dtype)}. If that is meant, convert it with astype.")
    with np.errstate(all="ignore"):
        converted = plain_array(array, info.dtype)
        if (source, target) == ("i", "f") and (changed := array[converted.astype(array.dtype) != array]).size:
            raise InputError(f"{subject}, but holds the integer {changed[0]}, which that type would round.")
        if target in "fc" and not np.can_cast(array.dtype, info.dtype) and not np.isfinite(converted).all():
            for value in array[np.isfinite(array) & ~np.isfinite(converted)][:1]:
                raise InputError(f"{subject}, but holds {value!s}, which is out of that type's range.")
    return converted


def _fits(shape: Shape, declared: Sequence[int | str | None]) -> bool:
    return len(shape) == len(declared) and all(n == d for n, d in zip(shape, declared, strict=True) if type(d) is int)


def _check_shape(shape: Shape, info: TensorInfo) -> None:
    if info.shape is None or _fits(shape, info.shape):
        return
    message = f"input '{info.name}' must be {info.describe()}, but has shape {show(shape)}."
    if len(shape) == 4 and _fits((shape[0], shape[3], shape[1], shape[2]), info.shape):
        message += f"\nIt looks channels-last: pass {info.name}.transpose(0, 3, 1, 2)."
    elif _fits((1, *shape), info.shape):
        message += f"\nIt seems to lack the batch axis: pass {info.name}[None]."
    raise InputError(printable(message))
