"""The hosted models that the project names, against the shutdown dates in MLflow's model catalogue."""

import datetime
import importlib.metadata
import json
import re
from pathlib import Path

import farseek

ROOT = Path(farseek.__file__).parents[2]
PATTERNS = ("README.md", "configs/*.yaml", "docs/*.md", "serve/*", "jobs/*.py", "platform/farseek/**/*.py")
# Like the changelog, it names the models that a release replaced.
MIGRATION_PATH = ROOT / "platform/farseek/stages/migration.py"
# API names are in lower case. A prefix such as `openai/` marks OpenRouter's spelling.
HOSTED_NAME = re.compile(r"(?<![\w/-])(?:(?:openai|google|anthropic)/)?(?:gpt|gemini|claude)-[a-z0-9.-]*[a-z0-9]")


def load_catalogue():
    directory = importlib.metadata.distribution("mlflow").locate_file("mlflow/utils/model_catalog")
    models = {}
    for provider in "openrouter", "anthropic", "gemini", "openai":
        models |= json.loads((directory / f"{provider}.json").read_text())["models"]
    return models


def find_problem(name, catalogue):
    if name not in catalogue:
        return "is not in the catalogue"
    # OpenRouter's entries lack the dates of the providers' own.
    for spelling in name, name.rpartition("/")[2]:
        date = catalogue.get(spelling, {}).get("deprecation_date")
        if date and datetime.date.fromisoformat(date) <= datetime.datetime.now(datetime.UTC).date():
            return f"was shut down on {date}"
    return None


def test_every_named_model_is_in_service():
    catalogue = load_catalogue()
    paths = [path for pattern in PATTERNS for path in ROOT.glob(pattern) if path.is_file() and path != MIGRATION_PATH]
    mentions = {(path.relative_to(ROOT), name) for path in paths for name in HOSTED_NAME.findall(path.read_text())}
    assert any(path.parts[0] == "configs" for path, _ in mentions)
    problems = [f"{path}: {name} {problem}" for path, name in mentions if (problem := find_problem(name, catalogue))]
    assert not problems, "\n".join(sorted(problems))
