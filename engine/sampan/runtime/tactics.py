"""How a plan's steps are cut for the threads and the caches. No tactic changes a bit of any result."""

from collections.abc import Iterable

NEVER = 1 << 60
SHORT_STEP_SECONDS = 100e-6  # longer steps always gain from more threads

# Each sets one field of sampan_tactics. The likeliest to gain come first.
_FOR_SHORT_STEPS = {
    "one_thread": ("least_shared_cycles", NEVER),
    "large_steps_shared": ("least_shared_cycles", 120_000),
    "small_steps_shared": ("least_shared_cycles", 6_000),
}
_FOR_ALL = {
    "one_block_a_thread": ("blocks_a_thread", 1),
    "split_by_columns": ("least_own_rows", NEVER),
    "split_by_rows": ("least_own_rows", 12),
    "low_blocks": ("most_block_rows", 96),
    "near_prefetch": ("prefetch_lead", 512),
}
TACTICS = _FOR_SHORT_STEPS | _FOR_ALL


def worth_trying(seconds_a_step: float) -> list[str]:
    return list(TACTICS if seconds_a_step < SHORT_STEP_SECONDS else _FOR_ALL)


def joined(tactics: Iterable[str], new: str) -> tuple[str, ...]:
    """The new one replaces any that sets the same field."""
    return *[name for name in tactics if TACTICS[name][0] != TACTICS[new][0]], new


def fields_of(tactics: Iterable[str]) -> dict[str, int]:
    return dict(TACTICS[name] for name in tactics)
