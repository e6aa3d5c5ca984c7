"""Tying a thing to a recent story, which no model can know by heart."""

import datetime
from collections.abc import Sequence
from contextlib import suppress

from farseek.errors import InputError, SourceError
from farseek.models.sampler import Sampler
from farseek.sources.source import Source
from farseek.synthesis.atlas import text_of
from farseek.synthesis.filters import leaks, mentions, plain
from farseek.synthesis.forms import Form, Text, fill

STORIES = 3
STORY = 6000  # characters


class Story(Form):
    """Does the story below report a dated event that involves `thing`? If it does not, give null for every key."""

    date: datetime.date | None
    """the event's, as YYYY-MM-DD"""
    quote: Text | None
    """the sentence that reports it, copied exactly"""
    description: Text | None
    """a noun phrase that picks the thing out by that event and its month, with none of the `forbidden` names"""


async def recent_story(
    writer: Sampler | None, news: Source, thing: str, forbidden: Sequence[str], days: int
) -> dict[str, str] | None:
    today = datetime.date.today()
    for hit in await news.search("text", f"{thing} news" if news.live else thing, STORIES):
        text = ""
        with suppress(InputError, SourceError):  # one dead link among the hits
            text = text_of(await news.page(hit.url))[:STORY]
        if not mentions(text, thing.partition(" (")[0]):
            continue
        story = await fill(writer, Story, {"thing": thing, "url": hit.url, "story": text, "forbidden": forbidden})
        if not (story.date and story.quote and story.description) or leaks(f"It is {story.description}", forbidden):
            continue
        backed = plain(story.quote) in plain(text) and str(story.date.year) in f"{text} {hit.url}"
        if backed and 0 <= (today - story.date).days <= days:
            return {"url": hit.url, "date": str(story.date), "quote": story.quote, "description": story.description}
    return None
