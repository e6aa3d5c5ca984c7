"""The checks that several pipelines make of a question."""

import asyncio
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace

from farseek.agents.reasoner import Reasoner
from farseek.assets.media import media_of
from farseek.evaluation.judge import grade
from farseek.sources.words import is_unspaced
from farseek.synthesis.pipeline import Dropped, Workshop
from farseek.types import Inquiry, Stop, Task

# Words of a title that also open sentences, and tell nothing.
OPENERS = {
    *("The", "And", "For", "From", "With", "This", "That", "Its", "What", "Which", "Who", "When", "Where", "How")
}


def plain(text: str) -> str:
    """Its words, without case or accents, between single spaces."""
    letters = "".join(c for c in unicodedata.normalize("NFKD", text.casefold()) if not "\u0300" <= c <= "\u036f")
    return " ".join(["", *re.findall(r"[^\W_]+", letters), ""])


def mentions(text: str, name: str) -> bool:
    """Whether a name stands in a text as whole words, in the singular or the plural."""
    words, wanted = plain(text), plain(name).strip()
    if is_unspaced(name):
        return wanted in words
    stem = wanted.removesuffix("s") if len(wanted) > 3 else wanted
    return bool(wanted) and re.search(f" {re.escape(stem)}{'(?:s|es)?' * (len(wanted) > 2)} ", words) is not None


def leaks(text: str, names: Iterable[str], allowed: str = "") -> list[str]:
    """The names in a text, also without a qualifier or as one capitalised word. Words of `allowed` may stand."""
    found: list[str] = []
    for name in names:
        bare = re.sub(r"\s*\(.*?\)", "", name).strip() or name
        parts = [part for part in re.findall(r"\b[^\W\d]{3,}", bare) if part[0].isupper() and part not in OPENERS]
        telling = [part for part in parts if re.search(rf"\b{part}\b", text) and not mentions(allowed, part)]
        found += [bare] if mentions(text, bare) else telling
    return list(dict.fromkeys(found))


def refuse_leaks(text: str, names: Iterable[str], allowed: str = "") -> None:
    if found := leaks(text, names, allowed):
        raise Dropped("gives itself away", f"it must not say {', '.join(found)}")


def confined(reasoner: Reasoner, turns: int, tools: Sequence[str] = ()) -> Reasoner:
    """The same reasoner with a turn limit, and perhaps only some of its tools."""
    settings = reasoner.settings.model_copy(update={"max_turns": turns})
    return replace(reasoner, settings=settings, kit=reasoner.kit.with_only(tools) if tools else reasoner.kit)


async def attempt(reasoner: Reasoner, task: Task, number: int = 0) -> Inquiry:
    """Later attempts are sampled, or a greedy model would only repeat itself."""
    if number and not reasoner.settings.temperature:
        reasoner = replace(reasoner, settings=reasoner.settings.model_copy(update={"temperature": 1.0}))
    media = await asyncio.to_thread(media_of, reasoner.store, task)
    inquiry = await reasoner.ask(task.question or "", media, task.options, seed=number)
    inquiry.raise_for_outage()
    return inquiry


async def solves(shop: Workshop, solver: Reasoner, task: Task, number: int = 0) -> bool:
    inquiry = await attempt(solver, task, number)
    # A solver that broke down has not shown that the question is hard.
    searched = any(turn.message.calls for turn in inquiry.trajectory.turns) and inquiry.trajectory.tools
    if inquiry.answer is None and not (searched and inquiry.trajectory.stop is Stop.OUT_OF_TURNS):
        raise Dropped("undecided", f"{solver.settings.model} gave no answer ({inquiry.trajectory.stop})")
    return await grade(inquiry.answer, task, shop.judges)


async def refuse_solved(shop: Workshop, name: str, task: Task, solvers: Sequence[Reasoner], tries: int = 1) -> None:
    """Drop the row, as `name`, if any of the solvers answers in any try."""
    for number in range(tries):
        for solver in solvers:
            if await solves(shop, solver, task, number):
                raise Dropped(name, f"{solver.settings.model} answered it")


async def all_solve(shop: Workshop, task: Task) -> bool:
    for solver in shop.solvers:
        if not await solves(shop, solver, task):
            return False
    return True
