"""A few of a step's episodes, as a picture with their boxes drawn and as text."""

from collections.abc import Sequence
from itertools import groupby

from farseek.assets.store import open_store
from farseek.evaluation.pictures import Finding, contact_sheet
from farseek.learning.advantages import Rollout
from farseek.stages.job import Job
from farseek.types import Search

PROMPTS_SHOWN = 4


def log_samples(job: Job, rollouts: Sequence[Rollout], step: int) -> None:
    """The best and the worst episode of prompts from across the batch, so of both streams."""
    groups = [sorted(group, key=lambda r: -r.reward) for _, group in groupby(rollouts, lambda r: r.prompt)]
    spread = groups[:: -(-len(groups) // PROMPTS_SHOWN)]
    shown = [rollout for group in spread for rollout in (group[0], group[-1])]
    picture = job.folder / "samples" / f"step-{step:05}.png"
    picture.parent.mkdir(exist_ok=True)
    searches = [(r, r.episode) for r in shown if isinstance(r.episode, Search)]
    if findings := [Finding(s.image, _caption(r), s.box, r.truth, s.crops) for r, s in searches]:
        contact_sheet(open_store(), findings).save(picture, compress_level=1)
    text = picture.with_suffix(".txt")
    text.write_text("\n\n".join(f"=== {_caption(r)}\n{_transcript(r)}" for r in shown), "utf-8", "replace")
    for path in picture, text:
        job.run.log_file(path, "samples")


def _caption(rollout: Rollout) -> str:
    stream, episode = "in loop" if rollout.in_loop else "out of loop", rollout.episode
    about = episode.description if isinstance(episode, Search) else episode.answer
    return f"{stream}, {episode.trajectory.stop}, reward {rollout.reward:.2f}: {about}"


def _transcript(rollout: Rollout) -> str:
    return "\n".join(
        f"{message.role}: " + "".join(part if isinstance(part, str) else f"[{part.asset}]" for part in message.parts)
        for message in rollout.episode.trajectory.messages
    )
