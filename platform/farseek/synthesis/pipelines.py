"""Every pipeline, by name."""

from collections.abc import Mapping
from typing import Any

from farseek.synthesis.audio import Audio
from farseek.synthesis.collage import Collage
from farseek.synthesis.multihop import Multihop
from farseek.synthesis.pipeline import Pipeline
from farseek.synthesis.questions import Questions
from farseek.synthesis.regions import Regions
from farseek.synthesis.trajectories import Trajectories

PIPELINES: Mapping[str, type[Pipeline[Any]]] = {
    "collage": Collage,
    "regions": Regions,
    "questions": Questions,
    "multihop": Multihop,
    "audio": Audio,
    "trajectories": Trajectories,
}
