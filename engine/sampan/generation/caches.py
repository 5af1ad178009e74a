"""Finds which output of a decoder holds the next value of which input."""

import re
from collections.abc import Collection, Mapping
from string import digits

from ..ops.attention.caches import WriteCache
from ..ops.base import Operator, OpGraph
from ..ops.elementwise.conversion import Convert
from ..ops.elementwise.maps import Cast
from ..ops.movement.copies import Concat
from ..ops.movement.indexing import Indexing

_LATER = {"present", "next", "new", "updated"}
_TENSES = {"past", "prev", "previous", "in", "out", "input", "output", *_LATER}


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+|\d+", name.lower().replace("key_values", ""))


def cache_key(name: str) -> tuple[str, ...]:
    """What a cache's input and output have in common, as `past_key_values.0.key` and `present.0.key` do."""
    return tuple(sorted((word for word in _words(name) if word not in _TENSES), key=lambda w: "" if w.isdigit() else w))


def is_cross_cache(name: str) -> bool:
    """Whether it holds the keys or values of an encoder's output."""
    words = set(_words(name))
    return bool(words & {"cross", "encoder"} and words & {"past", "present", "cache", "key", "value", "k", "v"})


def pair_caches(graph: OpGraph, inputs: Collection[str]) -> dict[str, str]:
    """From tensors to the inputs that they feed: by their names, or by the graph where those say nothing."""
    by_key: dict[tuple[str, ...], list[str]] = {}
    for name in inputs:
        by_key.setdefault(cache_key(name), []).append(name)
    producers = {name: op for op in graph.nodes for name in op.outputs}
    joins = {op.inputs[0]: op for op in graph.nodes if isinstance(op, Concat)}
    pairs: dict[str, str] = {}
    for output in [info.name for info in graph.outputs]:
        routes, key = routes_to(output, producers), cache_key(output)
        # A number alone, as in `output_1`, may count the outputs and not the layers.
        named = by_key.get(key, []) if _LATER.intersection(_words(output)) or "".join(key).strip(digits) else []
        changed = [name for name in routes if name in inputs and routes[name]]
        for [name] in [found for found in (named, changed) if len(found) == 1 and found[0] not in pairs.values()][:1]:
            # Some exports return the new keys alone, and leave the appending to their caller.
            join = joins.get(name) if name not in routes else None
            pairs[join.outputs[0] if join and join.inputs[-1] in routes else output] = name
    return pairs


def routes_to(output: str, producers: Mapping[str, Operator]) -> dict[str, set[str]]:
    """The tensors whose elements reach an output as they are. On the way, something may "append" or "write" to them."""
    routes: dict[str, set[str]] = {output: set()}
    pending = [output]
    for name in pending:
        op = producers.get(name)
        if op and (op.moves_elements or isinstance(op, Cast | Convert | Indexing | WriteCache)):
            writes = isinstance(op, Indexing | WriteCache) and not op.moves_elements
            change = {"append"} if isinstance(op, Concat) else {"write"} if writes else set()
            for source in op.inputs if isinstance(op, Concat) else op.inputs[:1]:
                if source not in routes:
                    routes[source] = routes[name] | change
                    pending.append(source)
    return routes
