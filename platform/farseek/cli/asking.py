"""`farseek ask` and `farseek tool`."""

import asyncio
import json
import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from farseek import settling, wiring
from farseek.agents.records import save_inquiry
from farseek.assets.decoding import as_png
from farseek.assets.media import add_clip, add_media
from farseek.assets.store import Store, open_store
from farseek.config.settings import Settings
from farseek.errors import FarseekError, InputError
from farseek.evaluation.views import evidence_view
from farseek.files import atomically, home, make_folder
from farseek.models.lens import Lens
from farseek.models.text_tools import parse_json
from farseek.tools.seen import Seen
from farseek.tools.tool import Result, call_tool
from farseek.types import Inquiry, Stop

log = logging.getLogger(__name__)


def ask(question: str, images: Sequence[str], clips: Sequence[str], settings: Settings, as_json: bool) -> None:
    saved = Path(settings.out, "trajectory.json").expanduser() if settings.out else None
    if not question.strip():
        raise InputError("the question is empty")
    if saved and saved.exists():
        raise InputError(f"{saved} exists; choose another `out`")
    settings, store = settling.side_by_side(settings), open_store()
    given = {add_media(store, image): image for image in images} | {add_clip(store, clip): clip for clip in clips}
    reasoner = wiring.build_reasoner(settings, kit=wiring.build_kit(settings))
    logging.getLogger("farseek.agents").setLevel(logging.DEBUG)  # each call, as progress
    locate = wiring.lazy_searcher(settings).locate
    if saved:
        make_folder(saved.parent)

    def save(inquiry: Inquiry) -> None:
        if saved and inquiry.trajectory.turns:
            save_inquiry(inquiry, saved, store)

    save(inquiry := asyncio.run(reasoner.ask(question, list(given), locate=locate, seed=settings.seed, salvage=save)))
    evidence = [evidence_view(one) | {"source": given.get(one.source, one.source)} for one in inquiry.evidence]
    if as_json:
        print(json.dumps({"answer": inquiry.answer, "evidence": evidence, "turns": len(inquiry.trajectory.turns)}))
    if inquiry.answer is None:
        advice = "; raise reasoner.max_new_tokens" * (inquiry.trajectory.stop is Stop.TRUNCATED)
        raise FarseekError(f"the reasoner gave no answer ({inquiry.trajectory.stop}){advice}")
    if not as_json:
        print(inquiry.answer)
        for one in [one for one in evidence if one["cited"]] or evidence:
            details = [f"{key} {one[key]}" for key in ("box", "start", "end") if key in one]
            log.info("Evidence: %s", ", ".join([one["source"], *details]))


async def run_tool(name: str, settings: Settings) -> None:
    store, kit = open_store(), wiring.build_kit(settings, by_user=True)
    tools = kit.every_tool(Seen(store, kit.sources, by_user=True), locate=wiring.lazy_searcher(settings).locate)
    if name not in tools:
        raise InputError(f"there is no tool {name}; the tools are {', '.join(tools)}")
    for line in sys.stdin.buffer:
        if text := line.decode("utf-8-sig", "replace").strip():
            result = await call_tool({name: tools[name]}, name, parse_json(text))
            print(json.dumps(_printed(result, store, Lens(settings.reasoner.max_pixels))), flush=True)


def _printed(result: Result, store: Store, lens: Lens) -> dict[str, Any]:
    images = []
    for asset in result.images:
        view = lens.view(asset, store.size(asset), result.max_pixels)
        path = home() / "views" / f"{asset}-{view.size.width}x{view.size.height}.png"
        if not path.exists():
            with atomically(path) as draft:
                draft.write_bytes(as_png(store.pixels(view)))
        path.touch()  # it is in use
        images.append({"id": result.shown_as or asset, "path": str(path)})
    return {"text": result.text, "images": images, "sources": list(result.sources), "error": result.error}
