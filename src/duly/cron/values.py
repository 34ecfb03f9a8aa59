"""A set of small numbers, with the tables that let a search step through it."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate, compress
from operator import itemgetter

_LIMIT = 60


class Values:
    """The allowed seconds, minutes, hours, months, or days of one month. Get one from `from_mask`."""

    __slots__ = ("at_least", "below", "first", "last", "mask", "members", "rank")

    def __init__(self, mask: int) -> None:
        self.mask = mask
        bits = [mask >> n & 1 for n in range(_LIMIT)]
        self.members = members = tuple(compress(range(_LIMIT), bits))
        self.first = members[0] if members else 0
        self.last = members[-1] if members else 0
        # For each n: how many members are below it, the least that is not, and the greatest that is.
        self.rank = tuple(accumulate(bits, initial=0))
        by_rank = itemgetter(*self.rank)
        self.at_least: tuple[int | None, ...] = by_rank((*members, None))
        self.below: tuple[int | None, ...] = by_rank((None, *members))


@lru_cache(maxsize=2048)
def from_mask(mask: int) -> Values:
    """The numbers whose bits are set. Shared, so that an expression costs a few pointers."""
    return Values(mask)


def to_mask(numbers: Iterable[int]) -> int:
    return sum(1 << n for n in set(numbers))
