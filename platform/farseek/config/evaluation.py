"""Settings of an evaluation."""

from typing import Literal

from pydantic import Field

from farseek.config.section import Count, Section


class EvalSettings(Section):
    scores: Literal["answers", "boxes"] | None = None
    """The reasoner's answers or the searcher's boxes. Unset, the [tasks and models decide](evaluation.md)."""
    trials: Count = 1
    """Episodes of each question."""
    timeout: float = Field(1800, gt=0)
    """Seconds for one episode, after which it is an error."""
    oracle: bool = False
    """Also show the reasoner the task's true regions."""
    entity: Literal["given", "asked"] | None = None
    """Tell the reasoner what an audio task's clips hold, or ask it only for that."""
    reveal: bool = False
    """Let an encrypted benchmark's plain text into results, reports, MLflow and training."""
