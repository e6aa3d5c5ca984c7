"""The searcher and the reasoner, in your own process.

from farseek.api import load

with load("runs/mine/model", reasoner={"model": "gpt-6.1-terra"}) as agent:
    agent.locate("map.png", "the legend").box
    agent.ask("Which line ends at the harbour?", images=["map.png"]).answer

In a script, put these calls under `if __name__ == "__main__":`, because vLLM spawns a process that imports the script.
"""

import asyncio
import io
import threading
from collections.abc import Coroutine, Sequence
from pathlib import Path
from typing import Any, Self, overload

from PIL import Image, ImageOps

from farseek import settling, wiring
from farseek.assets.decoding import as_rgb
from farseek.assets.media import add_clip, add_media
from farseek.assets.store import ID, open_store
from farseek.config.loading import settings_from
from farseek.config.settings import Settings
from farseek.errors import FarseekError, InputError
from farseek.serving.reasoning import Reasoning
from farseek.types import Inquiry, Said, Search, Watch, unwatched

Picture = str | Path | bytes | Image.Image  # a path, a URL, an id, a file's bytes, or pixels


class SearchFailed(FarseekError):
    """The searcher gave no valid answer. `searches` holds every search of the call, also those that answered."""

    def __init__(self, message: str, searches: Sequence[Search] = ()) -> None:
        super().__init__(message)
        self.searches = list(searches)


def load(model: str | Path | None = None, **settings: Any) -> Agent:
    """`settings` are the commands' own, nested or with dotted keys. Each model loads at its first use."""
    return Agent(settings_from({"model": model and str(model), **settings}))


class Agent:
    """Calls from several threads are generated together. They also work where an event loop runs, as in a notebook."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self._store = settling.side_by_side(settings), open_store()
        if settings.model and not settings.searcher.base_url:
            settling.check_model(settings.model, settings)
        self._searcher = wiring.lazy_searcher(self.settings)
        self._reasoning = Reasoning(self.settings, self._searcher)
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="farseek", daemon=True).start()

    @overload
    def locate(self, image: Picture, description: str, watch: Watch = unwatched) -> Search: ...

    @overload
    def locate(self, image: Picture, description: list[str], watch: Watch = unwatched) -> list[Search]: ...

    def locate(self, image: Picture, description: str | list[str], watch: Watch = unwatched) -> Search | list[Search]:
        """A search for each description. Its `box` is in pixels of the upright original, or None for "not found".

        Raises SearchFailed if any search gives no valid answer.
        """
        descriptions = [own.strip() for own in ([description] if isinstance(description, str) else description)]
        if not all(descriptions):
            raise InputError("the description is empty")
        asset = self._image(image)

        async def search() -> list[Search]:
            return await asyncio.gather(*(self._searcher.locate(asset, own, watch) for own in descriptions))

        searches = self._wait(search())
        if failed := next((search for search in searches if search.failure), None):
            raise SearchFailed(f"for {failed.description!r}, {failed.failure}", searches)
        return searches[0] if isinstance(description, str) else searches

    def ask(
        self,
        question: str,
        images: Picture | Sequence[Picture] = (),
        clips: str | Path | Sequence[str | Path] = (),
        watch: Watch = unwatched,
    ) -> Inquiry:
        """The reasoner's `answer`, which is None if it gave none, and its `evidence`."""
        if not question.strip():
            raise InputError("the question is empty")
        media = [self._image(image) for image in _several(images)]
        media += [add_clip(self._store, str(clip)) for clip in _several(clips)]
        return self._wait(self._reasoning.ask([Said("user", question, tuple(media))], self.settings.seed, None, watch))

    def crop(self, search: Search) -> Image.Image | None:
        """What a search found, at full resolution."""
        if not search.box:
            return None
        return self._store.shrunk(self._store.crop(search.image, search.box), int(search.box.area))

    def close(self) -> None:
        """Free the models' memory. A later call loads them again."""
        self._searcher.unload()
        self._reasoning.unload()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        if loop := getattr(self, "_loop", None):
            loop.call_soon_threadsafe(loop.stop)

    def _image(self, image: Picture) -> str:
        if isinstance(image, Image.Image):
            as_rgb(ImageOps.exif_transpose(image)).save(content := io.BytesIO(), "PNG", compress_level=1)
            image = content.getvalue()
        if isinstance(image, bytes):
            return self._store.add(image)
        return image if isinstance(image, str) and ID.fullmatch(image) else add_media(self._store, str(image))

    def _wait[T](self, work: Coroutine[Any, Any, T]) -> T:
        running = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return running.result()
        finally:
            running.cancel()  # Ctrl-C ends the work too


def _several(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | Path | bytes | Image.Image) else list(given)
