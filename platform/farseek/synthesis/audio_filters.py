"""Omni-DeepSearch's four filters: a question must need the search, the sound, and any picture or video."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from farseek.synthesis.filters import confined, refuse_solved, solves
from farseek.synthesis.forms import Form, Short, fill
from farseek.synthesis.pipeline import Dropped, Workshop
from farseek.types import Task

BLIND_TURNS, BLIND_VIDEO_TURNS, TEXT_TURNS = 8, 5, 10
TEXT_TOOLS = ("text_search", "scrape_website")
UNHEARD = "This question came with audio that you cannot hear: "


@dataclass(frozen=True)
class Candidate:
    task: Task
    entities: Sequence[tuple[str, ...]]  # the names of what each clip holds
    first_hop: str
    last_step: str  # the question about the last page, picture or video
    pictures: Sequence[str] = ()  # that hold its answer
    is_video: bool = False


class Readings(Form):
    """List every different answer to the question that these pictures support. Do not list rewordings."""

    answers: list[Short]
    """a list, with one item if the pictures leave no doubt"""


async def screen(shop: Workshop, candidate: Candidate) -> None:
    assert shop.reasoner
    task, count = candidate.task, len(candidate.entities)
    # The solvers are told what the clips hold, which is stricter than relying on their ears.
    told = " ".join(f"Clip {number} holds {names[-1]}." for number, names in enumerate(candidate.entities, 1))
    heard = replace(task, question=f"{told} {task.question}", audio=())
    await refuse_solved(shop, "answered without search", heard, shop.solvers)

    guesses = [
        Task(
            "",
            f"{UNHEARD}{task.question}\n\nDo not answer it. Name what clip {number} of {count} holds.",
            answers=names,
        )
        for number, names in enumerate(candidate.entities, 1)
    ]
    for solver in shop.solvers:
        if all([await solves(shop, solver, guess) for guess in guesses]):
            raise Dropped("names the sound", f"{solver.settings.model} told it from the question alone")

    wanted = "the title of the video" if candidate.is_video else "the first thing that it leads to from the sound"
    blind = Task("", f"{UNHEARD}{task.question}\n\nDo not answer it. Find {wanted}.", answers=(candidate.first_hop,))
    turns = BLIND_VIDEO_TURNS if candidate.is_video else BLIND_TURNS
    await refuse_solved(shop, "found without the sound", blind, [confined(shop.reasoner, turns)])

    if candidate.pictures:
        await refuse_solved(shop, "text suffices", heard, [confined(shop.reasoner, TEXT_TURNS, TEXT_TOOLS)])
        readings = await fill(shop.writer, Readings, {"question": candidate.last_step}, candidate.pictures, shop.store)
        if len(readings.answers) != 1:
            raise Dropped("several answers", f"the pictures support {len(readings.answers)} answers")
