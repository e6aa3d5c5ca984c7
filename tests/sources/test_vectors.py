import numpy as np
import pytest

from farseek.sources.library import vectors


@pytest.mark.parametrize("exact_rows", [10**6, 1000])
def test_neighbours_equal_plain_ones_with_and_without_an_index_through_updates(tmp_path, monkeypatch, exact_rows):
    monkeypatch.setattr(vectors, "EXACT_ROWS", exact_rows)
    rng = np.random.default_rng(0)
    points = rng.normal(size=(40, 32))[rng.integers(40, size=3000)] + 0.5 * rng.normal(size=(3000, 32))
    points = (points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32)
    table = vectors.Vectors(tmp_path, "text")
    table.add(range(2000), points[:2000])
    table.tidy()
    table.remove(range(500), past=1899)
    table.add(range(1900, 3000), points[1900:])
    table.tidy()
    table = vectors.Vectors(tmp_path, "text")
    assert bool(list(table.table.list_indices())) == (exact_rows == 1000)
    for query in points[::300]:
        cosines = points[500:] @ query
        best = np.argsort(-cosines)[:5]
        assert table.search(query, 5) == pytest.approx({500 + n: cosines[n] for n in best.tolist()}, abs=1e-4)
