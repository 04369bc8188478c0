"""Parquet files on a local disk."""

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from ..core.errors import DataError
from ..core.spec import Name
from .arrow import is_text
from .files import DatasetSource, Piece, reading

_READING: dict[str, Any] = {"buffer_size": 1 << 16, "pre_buffer": False, "page_checksum_verification": True}


def parquet_files(source: Any) -> list[str]:
    """Return the files of a path, a folder, a glob or a list of those, in order."""
    if isinstance(source, list | tuple):
        return [file for one in source for file in parquet_files(one)]
    path = Path(source).expanduser()
    found: list[str] = []
    for match in [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True))):
        inside = sorted(match.rglob("*")) if match.is_dir() else [match]
        # Names that begin with a dot or an underscore are writers' markers, as in pyarrow.
        skipped = {
            one
            for one in inside
            if one != path and any(p[0] in "._" for p in (one.name, *one.relative_to(match).parts))
        }
        found += [one.as_posix() for one in inside if not one.is_dir() and one not in skipped]
    if not found:
        raise DataError(f"There is no Parquet file at {os.fspath(source)!r}.")
    return list(dict.fromkeys(found))


def _repetitive(path: str) -> list[str]:
    """Return the text columns that take about a byte a row, and so have few labels."""
    found = pq.read_metadata(path)
    groups = map(found.row_group, range(min(found.num_row_groups, 1)))
    chunks = (group.column(at) for group in groups for at in range(group.num_columns))
    varied = {c.path_in_schema for c in chunks if c.total_uncompressed_size > 1.5 * c.num_values + 16_000}
    return [f.name for f in found.schema.to_arrow_schema() if is_text(f.type) and f.name not in varied]


def open_parquet(source: Any, filter: Any) -> "ParquetSource":
    """Open Parquet files, with Hive partitions as categories and repetitive text as dictionary codes."""
    files = parquet_files(source)
    with reading(files[0]):
        text = _repetitive(files[0])
        options = ds.ParquetFragmentScanOptions(use_buffered_stream=True, **_READING)
        layout = ds.ParquetFileFormat(ds.ParquetReadOptions(dictionary_columns=text), options)
        path = None if isinstance(source, list | tuple) else Path(source).expanduser()
        dataset = ds.dataset(
            files,
            format=layout,
            partitioning=None
            if path and path.is_file()
            else ds.HivePartitioning.discover(infer_dictionary=True),
            partition_base_dir=path.as_posix() if path and path.is_dir() else None,
        )
    for key, values in zip(dataset.partitioning.schema.names, dataset.partitioning.dictionaries, strict=True):
        if values is not None and len(values.unique()) < len(values):
            raise DataError(
                f"Folders spell one value of {key!r} in two ways, such as 1 and 01. Rename them, or pass an "
                "Arrow dataset whose partitioning reads it as text."
            )
    return ParquetSource(dataset, filter, text)


class ParquetSource(DatasetSource):
    """Where a piece needs no filter, cast or folder's value, it skips Arrow's scanner and is read sooner."""

    def _batches(self, piece: Piece, names: Sequence[Name], rows: int) -> Iterator[pa.RecordBatch]:
        if not self._stored_as_wanted(piece, names):
            yield from super()._batches(piece, names, rows)
            return
        fragment, text = piece.fragment, self.text.intersection(names)
        with fragment.open() as opened:
            file = pq.ParquetFile(opened, metadata=fragment.metadata, read_dictionary=text, **_READING)
            yield from file.iter_batches(
                rows, [one.id for one in fragment.row_groups], names, use_threads=False
            )

    def _head(self, piece: Piece, name: Name, rows: int) -> pa.Table:
        if not self._stored_as_wanted(piece, [name]):
            return super()._head(piece, name, rows)
        found = []
        for batch in self._batches(piece, [name], rows):  # Dictionaries end a batch with each row group.
            found.append(batch)
            if sum(map(len, found)) >= rows:
                break
        return pa.Table.from_batches(found)[:rows]

    def _stored_as_wanted(self, piece: Piece, names: Sequence[Name]) -> bool:
        stored, wanted = piece.fragment.physical_schema, self.schema
        same = (n in stored.names and stored.field(n).type == wanted.field(n).type for n in names)
        return bool(names) and piece.rows == piece.stored and all(same)
