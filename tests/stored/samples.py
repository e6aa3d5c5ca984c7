"""What the samples' writer and their readers share."""

import importlib.metadata
import shutil
import sys
from pathlib import Path

import tiny
from runs import RANDOM

RELEASES = sorted(path.stem for path in Path(__file__).parent.glob("*.zip"))
TRAIN = ["model=model", "tasks=tasks.jsonl", "out=run", "reasoner.model=m", "steps=3", "batch=2", *RANDOM]


def get_new_archive_path(directory):
    """Return the sample's path without `.zip`, for the version on the command line or else the installed one."""
    version = sys.argv[1] if len(sys.argv) > 1 else importlib.metadata.version("farseek")
    if (directory / f"{version}.zip").exists():
        sys.exit(f"{directory}/{version}.zip exists, and a release's sample is never rewritten")
    return directory.absolute() / version


def small_model(folder):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "num_key_value_heads": 1}
    return tiny.build("smolvlm", folder, num_hidden_layers=1, **sizes)


def unpacked(release, folder):
    shutil.unpack_archive(Path(__file__).with_name(f"{release}.zip"), folder)
    return folder
