"""Gives the rows of a Parquet or Arrow file as JSON. Rows are asked for in rising order, and the row groups between
them are not read."""

import json
from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow
import pyarrow.ipc
import pyarrow.parquet

ROWS_AT_ONCE = 256
BYTES_AT_ONCE = 1 << 20


def without_nulls(value: Any) -> Any:
    """A column of structs gives each one every field that any has."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None or key == "content"}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def as_text(value: Any) -> str | None:
    """Some writers store strings as bytes. Other bytes, such as a picture's, are of no use here."""
    try:
        return value.decode() if isinstance(value, bytes) else str(value)
    except UnicodeDecodeError:
        return None


class Table:
    def __init__(self, file: BinaryIO, keys: list[str]) -> None:
        self.file, self.magic = file, file.read(4)
        self.wanted = self.first = 0  # These rows are the next to give, and the first of the batch.
        if self.magic == b"PAR1":
            self.parquet = pyarrow.parquet.ParquetFile(file, pre_buffer=False, buffer_size=BYTES_AT_ONCE)
            names, self.count = self.parquet.schema_arrow.names, self.parquet.metadata.num_rows
        else:
            names, self.count = [], 0
            for batch in self.arrow_batches():
                names, self.count = batch.schema.names, self.count + batch.num_rows
        # If no column is of use, all are given, so that the error can name them.
        self.columns = [name for name in names if name in keys] or names
        self.batches = self.parquet_batches() if self.magic == b"PAR1" else self.arrow_batches()
        self.batch: Any = ()

    def arrow_batches(self) -> Iterator[Any]:
        self.file.seek(0)
        if self.magic != b"ARRO":
            return iter(pyarrow.ipc.open_stream(self.file))
        reader = pyarrow.ipc.open_file(self.file)
        return map(reader.get_batch, range(reader.num_record_batches))

    def parquet_batches(self) -> Iterator[Any]:
        for group in range(self.parquet.num_row_groups):
            count = self.parquet.metadata.row_group(group).num_rows
            if self.first + count <= self.wanted:
                self.first += count
            else:
                yield from self.parquet.iter_batches(ROWS_AT_ONCE, [group], self.columns, use_threads=False)

    def rows(self, first: int, count: int) -> Iterator[str]:
        self.wanted = first
        while self.first + len(self.batch) <= first:
            self.first += len(self.batch)
            self.batch = next(self.batches)
        part = self.batch.select(self.columns)
        for index in range(first - self.first, min(first - self.first + count, len(part))):
            row = {name: without_nulls(part[name][index].as_py()) for name in self.columns}
            yield json.dumps(row, ensure_ascii=False, default=as_text)


tables: list[Table] = []


def open_table(path: list[int], keys: list[str]) -> dict[str, Any]:
    """The path is in bytes, since it need not be UTF-8."""
    for table in tables:
        table.file.close()
    tables[:] = [Table(open(bytes(path), "rb"), keys)]  # noqa: PTH123, SIM115 (It stays open for read_rows.)
    return {"count": tables[0].count}


def read_rows(first: int, count: int, largest: int) -> dict[str, Any]:
    """Gives at least one row, unless that is over the limit."""
    rows, size = [], 0
    for row in tables[0].rows(first, count):
        if len(row) > largest:
            break
        rows.append(row)
        if (size := size + len(row)) > BYTES_AT_ONCE:
            break
    return {"rows": rows}
