"""The benchmarks that can be named, and where their files are."""

import itertools
from pathlib import Path
from typing import NamedTuple

from farseek.errors import InputError
from farseek.tasks.formats import READERS, Rows
from farseek.tasks.notices import Notices


class Benchmark(NamedTuple):
    repository: str  # a dataset on the hub
    rows: str  # the files that hold its rows
    media: bool = False  # they name other files there


BENCHMARKS = {
    "o3-bench": Benchmark("m-Just/O3-Bench", "test/metadata.jsonl", media=True),
    "vstar": Benchmark("craigwu/vstar_bench", "test_questions.jsonl", media=True),
    "hr-bench-4k": Benchmark("DreamMr/HR-Bench", "hr_bench_4k.parquet"),
    "hr-bench-8k": Benchmark("DreamMr/HR-Bench", "hr_bench_8k.parquet"),
    "mme-realworld-lite": Benchmark("yifanzhang114/MME-RealWorld-lite-lmms-eval", "data/*.parquet"),
    "visualprobe-hard": Benchmark("Mini-o3/VisualProbe_Hard", "val.json", media=True),
    "treebench": Benchmark("HaochenWang/TreeBench", "TreeBench.tsv"),
    "mm-browsecomp": Benchmark("mmbrowsecomp/MMBrowseComp", "*MMBrowseComp.jsonl"),
    "mmsearch": Benchmark("CaraJ/MMSearch", "end2end*.parquet"),
    "mmsearch-plus": Benchmark("Cie1/MMSearch-Plus", "*.arrow"),
    "visbrowse": Benchmark("Zhengbo-Zhang/VisBrowse-Bench", "*.jsonl"),
    "fvqa": Benchmark("lmms-lab/FVQA", "*test.parquet"),
    "fvqa-train": Benchmark("lmms-lab/FVQA", "*train.parquet"),
    "omni-deepsearch": Benchmark("Kirito-Lab/Omni-DeepSearch", "merged.json", media=True),
}


def benchmark_rows(name: str, notices: Notices) -> tuple[Rows, Path]:
    """Its rows, and the folder that their media paths start from."""
    from huggingface_hub import snapshot_download

    repository, pattern, media = BENCHMARKS[name]
    advice = "Download it yourself, and name its task file"
    try:
        folder = Path(
            snapshot_download(repository, repo_type="dataset", allow_patterns=None if media else f"*{pattern}")
        )
    except (OSError, ValueError) as error:
        raise InputError(f"{repository} did not download ({str(error).strip().splitlines()[0]}). {advice}") from error
    if not (files := sorted(path for path in folder.rglob(pattern) if path.suffix in READERS)):
        raise InputError(f"{repository} has no file like {pattern}. {advice}")
    rows = (row for path in files for _, row in READERS[path.suffix](path, notices=notices))
    return zip(itertools.count(1), rows), files[0].parent
