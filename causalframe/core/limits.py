"""Stated sizes, past which a call is refused before any large allocation."""

import os

from .errors import DataError

ARMS = 500
SEGMENTS = 100_000
COEFFICIENTS = 4_000  # In one regression, besides the levels of its largest category.
GIGABYTES = 8.0


def require_at_most(count: int, limit: int, what: str, remedy: str) -> None:
    """Refuse ``count`` of ``what`` if it is past ``limit``."""
    if count > limit:
        raise DataError(f"There are {count:,} {what}, and the limit is {limit:,}. {remedy}")


def memory_limit() -> float:
    """Return the size guard in bytes, which ``CAUSALFRAME_GIGABYTES`` sets."""
    return 1e9 * float(os.environ.get("CAUSALFRAME_GIGABYTES", GIGABYTES))


def require_memory(size: float, what: str, remedy: str) -> None:
    """Refuse to hold ``size`` bytes if that is past the size guard."""
    if size > (limit := memory_limit()):
        raise DataError(
            f"{what} needs {size / 1e9:,.3g} GB, and the limit is {limit / 1e9:g} GB. {remedy} "
            "If the machine has the memory, raise the environment variable CAUSALFRAME_GIGABYTES."
        )
