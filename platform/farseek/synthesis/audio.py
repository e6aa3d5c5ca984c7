"""`data audio`: questions that start from a sound, in the four retrieval settings of Omni-DeepSearch."""

import functools
import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from farseek.assets import clips
from farseek.assets.decoding import as_jpeg
from farseek.assets.media import add_clip
from farseek.config.data import AudioSetting
from farseek.errors import InputError
from farseek.sources.source import Media
from farseek.synthesis import migration, sounds
from farseek.synthesis.audio_filters import Candidate, screen
from farseek.synthesis.filters import mentions, refuse_leaks
from farseek.synthesis.forms import Form, Short, Text, fill
from farseek.synthesis.graph import Edge, GraphPipeline, as_provenance
from farseek.synthesis.multihop import EXCERPT, look_at
from farseek.synthesis.news import recent_story
from farseek.synthesis.pipeline import Dropped, Item, Made, compute
from farseek.synthesis.sounds import CATEGORIES, Heard, Recording, SoundKind, hash_recordings
from farseek.tasks.splits import SPLITS, Split, Splitter, group_sources, load_known_splits
from farseek.types import Sound, Task

CANDIDATES = 6  # pages for a sound
BRIDGES, BRIDGES_TRIED = 30, 3  # pages that are read for links to several sounds, and put to the writer
FRAMES = 8


class Match(Form):
    """A clip holds `sound`. Pick the page that is about what makes that sound: the speaker, composer, performer,
    instrument, species or thing."""

    page: int | None
    """its number; null if none is"""
    kind: SoundKind
    """what the sound is: speech, music, animal or ambient"""


class Fact(Form):
    """Ask for one specific fact that the page below states about its subject. Do not name the subject or the
    answer in the question."""

    question: Text
    """which calls the subject "it" or "they" """
    answer: Short
    """a name, number or date, copied from the page"""


class Scene(Form):
    """These frames are from a video. Someone will hear a few seconds of its sound, find the video, and watch it. Ask
    about something that can only be seen, with one short, certain answer. Do not give away the title or the answer."""

    question: Text
    """about "the video that this sound comes from" """
    answer: Short
    """a few words"""
    kind: SoundKind
    """what its sound most likely is: speech, music, animal or ambient"""


@dataclass(frozen=True)
class Order:
    setting: AudioSetting
    recording: Recording | None = None
    video: Media | None = None
    partners: tuple[Recording, ...] = ()  # no part of the key, so sounds can be added


@dataclass(frozen=True)
class Clip:
    path: str
    label: str
    kind: SoundKind
    page: str = ""
    about: dict[str, Any] = field(default_factory=dict)


def _list_assets(videos: Sequence[Media]) -> list[str]:
    return [video.asset or "" for video in videos]


class Audio(GraphPipeline[Order]):
    needs = "reasoner"
    roles = ("writer", "reasoner", "solvers", "judge", "summariser", "listener")

    def plan(self, splitter: Splitter, unusable: Made) -> list[Item[Order]]:
        own, libraries = self.settings.audio, self.atlas.libraries
        if not own.clips and own.settings != ["trace"]:
            raise InputError("set audio.clips to a folder of sounds, or to a table of them")
        all_recordings = sounds.recordings_in(own.clips, unusable) if own.clips else []
        self.available_dependencies = set(hash_recordings(all_recordings))
        recordings = self.apply_limit(all_recordings, hash_recordings, migration.format_recording)
        if not (self.shop.listener or any(one.label for one in recordings) or not recordings):
            raise InputError(f"{own.clips} has no labels, so set listener.model to a model that hears")
        all_videos = [video for library in libraries for video in library.videos()]
        videos = self.apply_limit(all_videos, _list_assets, migration.format_media)
        # Two recordings of one thing would give a test its answers, so splits go by what is heard.
        name = {one: (one.label or one.content).casefold() for one in recordings}
        splits = splitter.assign(group_sources([*name.values(), *_list_assets(videos)]))
        # A path ends on a page of its own split, or two splits would share its last question.
        self.assign_pages(self.atlas.titles, splitter)
        orders = [(splits[video.asset or ""], Order("trace", video=video)) for video in videos]
        for split in SPLITS:
            here = [one for one in name if splits[name[one]] == split]
            orders += [(split, Order(setting, one)) for one in here for setting in ("single", "image")]
            for one, count in zip(here, itertools.cycle((2, 3, 4))):
                rng = self.create_rng(hash_recordings([one]), [migration.format_recording(one)])
                drawn = {name[other]: other for other in rng.choices(here, k=4 * count)}
                others = [other for key, other in drawn.items() if key != name[one]][: count - 1]
                orders += [(split, Order("multi", one, partners=tuple(others)))] if others else []
        lacking = {"trace": not videos, "image": not any(library.illustrated() for library in libraries)}
        for setting in (setting for setting in own.settings if lacking.get(setting)):
            unusable.drop(
                "library lacks media", "it has no videos" if setting == "trace" else "it has no pictures", setting
            )
        return [
            self._create_item(order, split)
            for split, order in orders
            if order.setting in own.settings and not lacking.get(order.setting)
        ]

    def _create_item(self, order: Order, split: Split) -> Item[Order]:
        if order.video:
            source = order.video.url
            content = ["audio", order.setting, order.video.asset, order.video.caption]
        else:
            assert order.recording
            source = order.recording.path
            content = ["audio", order.setting, *hash_recordings([order.recording])]
        release_text = migration.format_audio_order(order.setting, order.recording, order.video)
        item = self.create_item(source, split, order, content=content, names=source, release_text=release_text)
        return replace(item, dependencies=tuple(hash_recordings(order.partners)))

    async def check_evidence(self, task: Task) -> bool:
        """The answer of a text path must also still be on its last page."""
        if not await super().check_evidence(task):
            return False
        if "picture" in task.about:
            return True
        return mentions(await self.atlas.text(task.about["path"][-1]["target"]), task.answers[0])

    async def make(self, item: Item[Order], made: Made) -> None:
        order = item.order
        if order.video:
            heard, candidate, about = await self._trace(order.video, item.key)
        else:
            assert order.recording
            if order.setting == "multi":
                heard, ties = await self._bridge([order.recording, *order.partners], item.key)
            else:
                heard, ties = [await self._hear(order.recording, item.key)], []
            candidate, about = await self._search(item, heard, ties)
        suffix = f"{len(heard)}WAY" if order.setting == "multi" else CATEGORIES[heard[0].kind]
        task = replace(candidate.task, audio=tuple(clip.path for clip in heard), category=f"{order.setting}/{suffix}")
        await screen(self.shop, replace(candidate, task=task))
        made.keep(task, clips=[clip.about for clip in heard], writer=self.shop.names["writer"], **about)

    async def _slice(self, asset: str, source: str, name: str) -> tuple[Path, dict[str, Any], Heard | None]:
        path = self.shop.folder / "clips" / f"{name}.wav"
        start, end = await compute(sounds.cut, self.store.path(asset), source, path)
        heard = None
        if self.shop.listener:
            heard = await fill(self.shop.listener, Heard, {}, [Sound(asset, start, end)])
            if not heard.clear:
                raise Dropped("unclear", "the listener could not tell what it holds")
        return path, {"source": source, "start": start, "end": round(end, 2)}, heard

    async def _hear(self, recording: Recording, name: str) -> Clip:
        asset = await compute(add_clip, self.store, recording.path)
        path, about, heard = await self._slice(asset, recording.path, name)
        if not (label := recording.label or (heard and heard.label)):
            raise InputError(f"{recording.path} has no label, and there is no listener.model to give it one")
        hits = dict(enumerate(await self.atlas.search(label, CANDIDATES), 1))
        pages = {number: {"title": self.atlas.titles[hit.url], "text": hit.snippet} for number, hit in hits.items()}
        match = await fill(self.shop.writer, Match, {"sound": label, "pages": pages})
        if match.page is None or match.page not in hits:
            raise Dropped("no page", f"the library has no page on {label}")
        page = hits[match.page].url
        kind = recording.kind or (heard.kind if heard else match.kind)
        return Clip(str(path), label, kind, page, about | {"label": label, "page": page})

    @functools.cached_property
    def _sides(self) -> dict[str, Split]:
        return load_known_splits(self.shop.folder)

    async def _search(
        self, item: Item[Order], heard: Sequence[Clip], ties: Sequence[Edge]
    ) -> tuple[Candidate, dict[str, Any]]:
        setting, key = item.order.setting, item.key
        own, titles, rng = self.settings.audio, self.atlas.titles, self.rng(key)

        async def may_end(path: Sequence[Edge]) -> bool:
            end = path[-1].lead.target
            return self._sides[end] == item.side and (setting != "image" or bool(await self.atlas.pictures(end)))

        origins = [clip.page for clip in heard]
        start = ties[0].lead.source if ties else origins[0]
        path = await self.graph.walk(
            start, own.image_hops if setting == "image" else own.text_hops, rng, origins, may_end
        )
        hidden = [*([start] if ties else []), *(edge.lead.target for edge in path)]
        ask, answer, picture = await (self._sight if setting == "image" else self._fact)(hidden[-1], key)
        names = [*(clip.label for clip in heard), *self.graph.names([*origins, *hidden], [*ties, *path])]
        forbidden = list(dict.fromkeys([*names, answer]))
        called = await self.graph.disguise(hidden, forbidden)
        called |= {
            page: f"what is heard in clip {n}" if ties else "what is heard in the clip"
            for n, page in enumerate(origins, 1)
        }
        story = None
        if setting != "image" and self.shop.news:
            page, story = await self._news(rng.sample(hidden[1:] or hidden, len(hidden[1:] or hidden)), forbidden)
            called[page] = story["description"]
        opening = "what is heard in the clips" if ties else called[start]
        question = await self.graph.narrate(opening, [*ties, *path], called, ask, forbidden)
        entities = [(titles[clip.page], clip.label) for clip in heard]
        pictures = [picture] if picture else []
        candidate = Candidate(Task("", question, answers=(answer,)), entities, titles[hidden[0]], ask, pictures)
        return candidate, {"path": as_provenance([*ties, *path]), "hidden": names, "news": story, "picture": picture}

    async def _bridge(self, recordings: Sequence[Recording], key: str) -> tuple[list[Clip], list[Edge]]:
        """As many of the sounds as one page leads to, and the edges from that page to theirs."""
        by_page: dict[str, Clip] = {}
        for number, recording in enumerate(recordings, 1):
            with suppress(Dropped):  # the others may still do
                clip = await self._hear(recording, f"{key}-{number}")
                by_page.setdefault(clip.page, clip)
        names = " and ".join(self.atlas.titles[page] for page in by_page)
        hits = await self.atlas.search(names, BRIDGES) if len(by_page) > 1 else []
        reaching = {hit.url: [x for x in await self.atlas.leads(hit.url) if x.target in by_page] for hit in hits}
        bridges = (url for url, leads in reaching.items() if len(leads) > 1 and url not in by_page)
        for url in sorted(bridges, key=lambda url: -len(reaching[url]))[:BRIDGES_TRIED]:
            if len(edges := await self.graph.edges(url, reaching[url])) > 1:
                return [by_page[edge.lead.target] for edge in edges], edges
        raise Dropped("no bridge", f"no page ties two of its sounds together ({names})")

    async def _fact(self, page: str, _key: str) -> tuple[str, str, str | None]:
        title, text = self.atlas.titles[page], (await self.atlas.text(page))[: 2 * EXCERPT]

        def check(fact: Fact) -> None:
            if not mentions(text, fact.answer):
                raise Dropped("unbacked", f"the page does not say {fact.answer}")
            refuse_leaks(fact.question, [title, fact.answer])

        fact = await fill(self.shop.writer, Fact, {"title": title, "text": text}, check=check)
        return fact.question, fact.answer, None

    async def _sight(self, page: str, key: str) -> tuple[str, str, str | None]:
        picture = self.rng(key, self.get_page_key(page)).choice(await self.atlas.pictures(page))
        sight = await look_at(self.shop, self.atlas, page, self.atlas.titles[page], picture)
        return f"Find {sight.clue}. {sight.question}", sight.answer, picture.asset

    async def _news(self, pages: Sequence[str], forbidden: Sequence[str]) -> tuple[str, dict[str, str]]:
        assert self.shop.news
        for page in pages:
            title, days = self.atlas.titles[page], self.settings.audio.news_days
            if story := await recent_story(self.shop.writer, self.shop.news, title, forbidden, days):
                return page, story
        raise Dropped("no recent news", "no story was found on any later page of its path")

    async def _trace(self, video: Media, key: str) -> tuple[list[Clip], Candidate, dict[str, Any]]:
        asset = await self.atlas.bring(video)
        path, about, heard = await self._slice(asset, video.url, key)
        frames = await compute(self._frames, asset)
        check = lambda scene: refuse_leaks(scene.question, [video.caption, scene.answer])  # noqa: E731
        scene = await fill(self.shop.writer, Scene, {"title": video.caption}, frames, self.store, check)
        label = heard.label if heard else f"the sound of the video {video.caption}"
        clip = Clip(str(path), label, heard.kind if heard else scene.kind, about=about)
        task = Task("", scene.question, answers=(scene.answer,))
        candidate = Candidate(task, [(video.caption, label)], video.caption, scene.question, frames, is_video=True)
        return [clip], candidate, {"video": video.url, "picture": frames[len(frames) // 2]}

    def _frames(self, video: str) -> list[str]:
        path = self.store.path(video)
        times = clips.evenly(0, clips.probe(path, video).seconds, FRAMES)
        return [self.store.add(as_jpeg(image)) for _, image in clips.frames(path, times)]
