"""Runs a padded batch without its padding, where the graph proves that the padding reaches no output."""

from ..ops.base import OpGraph


def likely_mask(graph: OpGraph) -> str | None:
    """Names and declared shapes only say whether a proof is worth trying."""
    declared = {info.name: info.shape or () for info in graph.inputs}
    masks = [name for name, shape in declared.items() if len(shape) == 2 and "mask" in name.lower()]
    if len(masks) != 1 or isinstance(tokens := declared[masks[0]][1], int) or not all(declared.values()):
        return None
    return None if tokens and any(tokens in (info.shape or ()) for info in graph.outputs) else masks[0]
