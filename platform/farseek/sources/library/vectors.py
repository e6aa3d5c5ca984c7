"""Nearest neighbours over LanceDB."""

import math
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np

EXACT_ROWS = 20_000  # a larger table gets an approximate index


class Vectors:
    """Unit vectors by number."""

    def __init__(self, folder: Path, name: str) -> None:
        import lancedb

        self.name, self.db = name, lancedb.connect(folder)
        self.table: Any = self.db.open_table(name) if any(folder.glob(f"{name}.lance/_versions/*.manifest")) else None

    def add(self, numbers: Sequence[int], vectors: np.ndarray) -> None:
        import pyarrow as pa

        column = pa.FixedSizeListArray.from_arrays(vectors.astype(np.float32).ravel(), vectors.shape[1])
        rows = pa.table({"number": pa.array(numbers, pa.int64()), "vector": column})
        if self.table is None:
            self.table = self.db.create_table(self.name, rows)
        else:
            self.table.add(rows)

    def remove(self, numbers: Sequence[int], past: int) -> None:
        """Those numbers, and all past the last that is known to be whole."""
        if self.table is not None:
            self.table.delete(
                f"number > {past}" + (f" OR number IN ({', '.join(map(str, numbers))})" if numbers else "")
            )

    def tidy(self) -> None:
        from lancedb.index import IvfSq

        if self.table is None:
            return
        rows = self.table.count_rows()
        indexed = next((self.table.index_stats(index.name).num_indexed_rows for index in self.table.list_indices()), 0)
        if rows > max(EXACT_ROWS, 2 * indexed):
            self.table.create_index("vector", config=IvfSq(distance_type="dot", num_partitions=math.isqrt(rows)))
        self.table.optimize(cleanup_older_than=timedelta(days=1))  # a search may still be reading the old version

    def search(self, vector: np.ndarray, count: int) -> dict[int, float]:
        """Cosines by number, best first."""
        if self.table is None:
            return {}
        query = self.table.search(vector).distance_type("dot").nprobes(32).refine_factor(2).limit(count)
        found = query.select(["number", "_distance"]).to_arrow().to_pydict()
        return {number: 1 - distance for number, distance in zip(found["number"], found["_distance"], strict=True)}
