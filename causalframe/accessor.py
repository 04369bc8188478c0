"""``df.causal``: each verb is written once, as a function of its data, and bound here."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

import causalframe as cf

P = ParamSpec("P")
R = TypeVar("R")


class _Verb(Generic[P, R]):
    """A method that is a verb with its data filled in. The verb's module is loaded on first use."""

    def __init__(self, find: Callable[[], Callable[Concatenate[Any, P], R]]) -> None:
        self.find = find

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, causal: "Causal | None", owner: type) -> Callable[P, R]:
        verb = self.find()

        @wraps(verb)
        def method(self: "Causal", /, *args: P.args, **arguments: P.kwargs) -> R:
            return verb(self._data, *args, **arguments)

        setattr(owner, self.name, method)
        return getattr(owner if causal is None else causal, self.name)


class Causal:
    """The verbs, bound to some data. Get one as ``df.causal`` or from ``cf.scan``."""

    def __init__(self, data: Any) -> None:
        self._data = data

    ate = _Verb(lambda: cf.ate)
    compress = _Verb(lambda: cf.compress)
    zmean = _Verb(lambda: cf.zmean)
    zplot = _Verb(lambda: cf.zplot)
    did = _Verb(lambda: cf.did)
    weights = _Verb(lambda: cf.weights)
    balance = _Verb(lambda: cf.balance)
    rdd = _Verb(lambda: cf.rdd)
    iv = _Verb(lambda: cf.iv)
    check_graph = _Verb(lambda: cf.check_graph)
    discover = _Verb(lambda: cf.discover)
    refute = _Verb(lambda: cf.refute)
    match = _Verb(lambda: cf.match)
    impact = _Verb(lambda: cf.impact)
    synth = _Verb(lambda: cf.synth)
    forest = _Verb(lambda: cf.forest)
    policy = _Verb(lambda: cf.policy)
    policy_value = _Verb(lambda: cf.policy_value)
    sustained = _Verb(lambda: cf.sustained)


def scan(source: Any, *, filter: Any = None) -> Causal:
    """Return the verbs for any source of rows. This is also the typed way in, and the way in beside DoWhy.

    Args:
        source: A pandas, Polars or Dask frame; a Parquet file, folder, glob or list of them; an Arrow
            table or dataset; or a ``Compressed``.
        filter: For Parquet and Arrow, a pyarrow expression that chooses the rows.
    """
    from .data.scan import Filtered, kind_of_data

    if kind_of_data(source, filter) == "parquet":
        from .data.parquet import parquet_files

        parquet_files(source)  # Refuses a wrong path now, not at the first verb.
    return Causal(source if filter is None else Filtered(source, filter))
