"""One regression on Parquet files larger than memory, read here and on a Dask cluster of two processes.

Peers read the four columns once. Our time is that of the whole call, divided by the passes that it makes.
With Dask, the peak memory is the client's; the cluster holds each worker to 1 GB.
"""

import tempfile
import time
from functools import cached_property

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

import causalframe as cf

from ..harness import Seconds, Workload

FILE_ROWS = 2_000_000
COLUMNS = ["arm", "y", "x0", "x1"]
PASSES = 2  # Dask's shorter ones, for lengths and the treatment's levels, are timed but not counted.


class Files:
    """Parquet files in a temporary folder, which goes when this object does."""

    def __init__(self, rows, rng):
        self.folder = tempfile.TemporaryDirectory()
        for first in range(0, rows, FILE_ROWS):
            size = min(FILE_ROWS, rows - first)
            arm, (x0, x1, noise) = rng.integers(0, 2, size), rng.normal(size=(3, size))
            table = pa.table([arm, x0 + x1 + arm * (1 + x0) + noise, x0, x1], COLUMNS)
            pq.write_table(table, f"{self.folder.name}/{first:012}.parquet")

    @cached_property
    def on_cluster(self):
        """The files as a Dask frame. Its cluster closes with the client."""
        import dask.dataframe as dd
        from distributed import Client

        self.client = Client(
            n_workers=2, threads_per_worker=1, memory_limit="1GB", host="127.0.0.1", dashboard_address=None
        )
        return dd.read_parquet(self.folder.name)

    def __del__(self):
        if hasattr(self, "client"):
            self.client.close()
        self.folder.cleanup()


def per_pass(source):
    start = time.perf_counter()
    cf.scan(source).ate(treatment="arm", outcome="y", covariates=["x0", "x1"])
    return Seconds((time.perf_counter() - start) / PASSES)


def arrow_read(files):
    return sum(map(len, ds.dataset(files.folder.name).to_batches(columns=COLUMNS)))


def dask_sum(files):
    """Time one sum: a second one at once would get the result that the cluster still holds."""
    start = time.perf_counter()
    files.on_cluster[COLUMNS].sum().compute()
    return Seconds(time.perf_counter() - start)


WORKLOADS = [
    Workload(
        "parquet",
        200_000_000,
        Files,
        lambda files: per_pass(files.folder.name),
        {"pyarrow reading the columns": arrow_read},
        "0.77x per pass",
        1_000,
    ),
    Workload(
        "dask",
        200_000_000,
        Files,
        lambda files: per_pass(files.on_cluster),
        {"dask summing the columns": dask_sum},
        "0.67x per pass",
        1_000,
    ),
]
