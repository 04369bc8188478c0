"""The cohorts' units, held in memory or read again for every sum, so that each method is written once."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any, Generic, TypeVar

from ...core.sums import merge
from ...core.threads import thread_map

B = TypeVar("B")
C = TypeVar("C")
M = TypeVar("M")


@dataclass(frozen=True, eq=False)
class Blocks(Generic[B]):
    """Something about each cohort's units: one block for each if ``held``, else as many as ``read`` finds.

    Every function here is called with a cohort's number and one of its blocks.
    """

    held: dict[int, B] | None
    read: Callable[[Callable[[int, B], Any]], Any] | None = None  # Merges a function's results in one sweep.
    threads: bool = False  # Whether held blocks are large enough to gain from them.

    def __getstate__(self) -> dict[str, Any]:
        """A function that is sent to a worker may mention its study, but never reads it there."""
        return {**vars(self), "read": None}

    def fold(self, summarise: Callable[[int, B], Any]) -> Any:
        """Return the merged summaries of all blocks, or None if there are none."""
        if self.held is None:
            assert self.read is not None
            return self.read(summarise)
        each: Any = thread_map if self.threads else map
        return reduce(merge, each(lambda item: summarise(*item), self.held.items()), None)

    def reduce(self, summarise: Callable[[int, B], M]) -> dict[int, M]:
        """Return the merged summaries of each cohort that has a block, in order."""
        return dict(sorted((self.fold(lambda c, block: {c: summarise(c, block)}) or {}).items()))

    def map(self, step: Callable[[int, B], C | None]) -> "Blocks[C]":
        """Change each block, or drop it by returning None."""
        if self.held is None:
            return self._through(
                lambda work, c, block: None if (new := step(c, block)) is None else work(c, new)
            )
        return Blocks({c: new for c, new in self.reduce(step).items() if new is not None}, None, self.threads)

    def keep(self, cohorts: Iterable[int]) -> "Blocks[B]":
        """Return these cohorts, numbered from 0."""
        number = {int(c): at for at, c in enumerate(cohorts)}
        if self.held is None:
            return self._through(lambda work, c, block: work(number[c], block) if c in number else None)
        return Blocks({at: self.held[c] for c, at in number.items()}, None, self.threads)

    def _through(self, step: Callable[[Any, int, B], Any]) -> "Blocks[Any]":
        return Blocks(None, lambda work: self.fold(lambda c, block: step(work, c, block)))
