"""A set of small numbers, with the tables that let a search step through it."""

from collections.abc import Iterable
from functools import lru_cache

_LIMIT = 60


class Values:
    """The allowed seconds, minutes, hours, months, or days of one month. Get one from `from_mask`."""

    __slots__ = ("at_least", "below", "first", "last", "mask", "members", "rank")

    def __init__(self, mask: int) -> None:
        self.mask = mask
        self.members = members = tuple(n for n in range(_LIMIT) if mask >> n & 1)
        self.first = members[0] if members else 0
        self.last = members[-1] if members else 0
        # For each n: how many members are below it, the least that is not, and the greatest that is.
        self.rank = tuple((mask & ((1 << n) - 1)).bit_count() for n in range(_LIMIT + 1))
        padded = (*members, None)
        self.at_least = tuple(padded[rank] for rank in self.rank)
        self.below = tuple(padded[rank - 1] for rank in self.rank)


@lru_cache(maxsize=2048)
def from_mask(mask: int) -> Values:
    """The numbers whose bits are set. Shared, so that an expression costs a few pointers."""
    return Values(mask)


def to_mask(numbers: Iterable[int]) -> int:
    return sum(1 << n for n in set(numbers))
