"""Growing a knowledge graph out from a page, and telling a path through it without its names."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass

from farseek.models.sampler import Sampler, derive_seed
from farseek.synthesis.atlas import Atlas, Lead
from farseek.synthesis.filters import refuse_leaks
from farseek.synthesis.forms import Form, Text, fill
from farseek.synthesis.pipeline import Dropped, Item, Made, Pipeline, Workshop
from farseek.tasks.splits import Split, Splitter, group_sources
from farseek.types import Task

LEADS = 20  # that the writer chooses a page's edges from
SUMMARY = 1200  # characters of a page that its description is drawn from
PAGES_PER_HOP = 4  # how many are expanded before a walk gives up


@dataclass(frozen=True)
class Edge:
    """The writer only picks the sentence and words the relation, so it cannot make up a link."""

    lead: Lead
    relation: str


class Relations(Form):
    """Below are numbered sentences from a page about `subject`, each of which names another thing. Pick up to five
    that state a specific fact tying the subject to that thing, so that someone who knew the subject and the fact
    could find the thing. Pass over generic links, such as a country in an address."""

    relations: dict[int, Text]
    """an object from each number that you pick to the relation, as the middle of a sentence that starts with the
    subject and ends with the thing, and that names neither: {"3": "was recorded at"}"""


class Disguises(Form):
    """Describe each numbered thing without any of the `forbidden` names, or any part of one. Use one or two facts
    from its summary that narrow it down, but that do not name it at a glance."""

    descriptions: dict[int, Text]
    """an object from each number to a noun phrase of at most 20 words"""


class Narration(Form):
    """Turn the chain below into one fluent question. It begins at `start`, follows each of the `facts` in order, and
    ends by asking `ask` about the last thing reached. Keep every fact and add none. Use none of the `forbidden`
    words."""

    question: Text
    """the whole question"""


class Graph:
    def __init__(self, atlas: Atlas, writer: Sampler | None, get_page_key: Callable[[str], str]) -> None:
        """`get_page_key` maps a page's address to what stands for the page in seeds."""
        self.atlas, self.writer, self.get_page_key = atlas, writer, get_page_key

    async def edges(self, url: str, leads: Sequence[Lead] | None = None) -> list[Edge]:
        """The request depends on the page alone, so each page is paid for once however many walks cross it."""
        if leads is None:
            leads = sorted(await self.atlas.leads(url), key=self._rank_lead)[:LEADS]
        if not leads:
            return []
        titles = self.atlas.titles
        sentences = {n: {"sentence": lead.quote, "thing": titles[lead.target]} for n, lead in enumerate(leads, 1)}
        chosen = await fill(self.writer, Relations, {"subject": titles[url], "sentences": sentences})
        return [Edge(leads[n - 1], relation) for n, relation in chosen.relations.items() if n in sentences]

    def _rank_lead(self, lead: Lead) -> int:
        return derive_seed(self.get_page_key(lead.source), self.get_page_key(lead.target))

    async def walk(
        self, start: str, hops: int, rng: random.Random, avoid: Collection[str] = (),
        may_end: Callable[[Sequence[Edge]], Awaitable[object]] | None = None,
    ) -> list[Edge]:  # fmt: skip
        """A path of `hops` edges that meets no page twice. The graph grows only as far as the search for it goes."""
        paths: list[list[Edge]] = [[]]
        for _ in range(PAGES_PER_HOP * hops):
            if not paths:
                break
            path = paths.pop()
            met = {start, *avoid, *(edge.lead.target for edge in path)}
            onward = [e for e in await self.edges(path[-1].lead.target if path else start) if e.lead.target not in met]
            rng.shuffle(onward)
            if len(path) + 1 < hops:
                paths += [[*path, edge] for edge in onward]
                continue
            for edge in onward:
                if not may_end or await may_end([*path, edge]):
                    return [*path, edge]
        raise Dropped("no path", f"no path of {hops} edges was found from {self.atlas.titles[start]}")

    def names(self, pages: Collection[str], edges: Sequence[Edge]) -> list[str]:
        """What pages are called, in their titles and in the sentences that lead to them."""
        other = [edge.lead.words for edge in edges if edge.lead.target in pages and edge.lead.words[0].isupper()]
        return list(dict.fromkeys([*(self.atlas.titles[page] for page in pages), *other]))

    async def disguise(self, pages: Sequence[str], forbidden: Sequence[str], allowed: str = "") -> dict[str, str]:
        things = {
            number: {"name": self.atlas.titles[page], "summary": (await self.atlas.text(page))[:SUMMARY]}
            for number, page in enumerate(pages, 1)
        }

        def check(filled: Disguises) -> None:
            if missing := things.keys() - filled.descriptions.keys():
                raise Dropped("bad reply", f"thing {min(missing)} has no description")
            refuse_leaks(" ".join(f"It is {text}." for text in filled.descriptions.values()), forbidden, allowed)

        filled = await fill(self.writer, Disguises, {"things": things, "forbidden": forbidden}, check=check)
        return {page: filled.descriptions[number] for number, page in enumerate(pages, 1)}

    async def narrate(
        self, start: str, edges: Sequence[Edge], called: Mapping[str, str], ask: str, forbidden: Sequence[str],
        allowed: str = "",
    ) -> str:  # fmt: skip
        facts = [[called[edge.lead.source], edge.relation, called[edge.lead.target]] for edge in edges]
        material = {"start": start, "facts": facts, "ask": ask, "forbidden": forbidden}
        check = lambda filled: refuse_leaks(filled.question, forbidden, allowed)  # noqa: E731
        return (await fill(self.writer, Narration, material, check=check)).question


class GraphPipeline[T](Pipeline[T]):
    """A pipeline whose questions follow paths through a library."""

    reads, searches = "library", True

    def __init__(self, shop: Workshop) -> None:
        super().__init__(shop)
        self.atlas = Atlas(shop.kit.sources)
        self.graph = Graph(self.atlas, shop.writer, self.get_page_key)

    def get_page_key(self, url: str) -> str:
        """A title survives both a move of the library's files and an edit of the page's text."""
        return url if self.uses_release_keys else self.atlas.titles[url]

    def assign_pages(self, pages: Collection[str], splitter: Splitter) -> dict[str, Split]:
        """Return each page's split, which follows from its content. Identical pages share one."""
        pages_by_digest = defaultdict(list)
        for page in pages:
            pages_by_digest[self.atlas.digests[page]].append(page)
        groups = group_sources(pages, pages_by_digest.values())
        return splitter.assign(groups, content_keys=self.atlas.digests)

    def check_release_result(self, item: Item[T], made: Made) -> bool:
        async def check_tasks() -> bool:
            return all([await self.check_evidence(task) for task in made.tasks])

        return asyncio.run(check_tasks())

    async def check_evidence(self, task: Task) -> bool:
        """Return whether the library still has the pages, sentences and image that a task was made from."""
        path = task.about.get("path", ())
        for edge in path:
            if edge["target"] not in self.atlas.titles or not await self.atlas.check_quote(
                edge["source"], edge["quote"]
            ):
                return False
        if path and "picture" in task.about:
            page = task.about.get("page", path[-1]["target"])
            return any(image.asset == task.about["picture"] for image in await self.atlas.pictures(page))
        return True


def as_provenance(edges: Sequence[Edge]) -> list[dict[str, str]]:
    return [asdict(edge.lead) | {"relation": edge.relation} for edge in edges]
