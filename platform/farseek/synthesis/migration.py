"""The keys under which farseek 0.1.0 stored a pipeline's calls and items, and the choices that it made from them.

That release hashed the `repr()` of its dataclasses. The texts are spelled out here, so every class and field name
inside a string literal is stored data: a rename must not touch it, and a new field must not be added to it.
"""

import functools
import hashlib
import json
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from farseek.types import Box, Call, Message, Part, Size, Sound, Task, View

if TYPE_CHECKING:
    from farseek.config.settings import Settings
    from farseek.models.sampler import Sampling
    from farseek.sources.source import Media
    from farseek.synthesis.coco import Annotated
    from farseek.synthesis.sounds import Recording


def get_release_call_key(model: str, messages: Sequence[Message], sampling: Sampling) -> str:
    message_list = f"[{', '.join(map(_format_message, messages))}]"
    return _hash_escaped(_format_tuple([repr(model), message_list, _format_sampling(sampling)]))[:32]


def get_release_item_key(order_text: str) -> str:
    """`order_text` comes from one of this module's `format_*` functions."""
    return _hash_escaped(order_text)[:12]


def get_release_done_name(settings: Settings, release_defaults: Mapping[str, Any]) -> str:
    """Return the name of the directory in `done/`: a hash of the settings that differ from `release_defaults`.

    Those are by dotted key, in the release's order. They lack the keys that it did not hash, and `serve` and `index`.
    """
    dumped = settings.model_dump(mode="json")
    hashed_values: dict[str, Any] = {}
    for key, default in release_defaults.items():
        if key == "gates.require_crop":  # `serve` and `index` came just before it
            hashed_values |= _list_changed_values(settings, "serve") | _list_changed_values(settings, "index")
        value: Any = functools.reduce(operator.getitem, key.split("."), dumped)
        if value == default or key.endswith(".prompt_version"):  # added later
            continue
        if key in ("solvers", "judges"):
            hashed_values[key] = [{name: helper[name] for name in ("api", "effort", "model")} for helper in value]
        elif isinstance(value, dict):
            hashed_values |= {f"{key}.{name}": item for name, item in value.items()}
        else:
            hashed_values[key] = value
    return hashlib.sha256(json.dumps(hashed_values).encode()).hexdigest()[:12]


def derive_release_seed(seed: int, texts: Sequence[str]) -> int:
    digest = hashlib.sha256(_format_tuple([repr(seed), *texts]).encode()).digest()
    return int.from_bytes(digest[:8]) >> 1


def select_release_subset[T](
    inputs: Sequence[T], limit: int | None, seed: int, format_input: Callable[[T], str]
) -> list[T]:
    """Return the inputs that `limit` selected, in their order."""
    ranked = sorted(range(len(inputs)), key=lambda index: derive_release_seed(seed, [format_input(inputs[index])]))
    return [inputs[index] for index in sorted(ranked[:limit])]


def format_box(box: Box | None) -> str:
    return "None" if box is None else "Box(x1={!r}, y1={!r}, x2={!r}, y2={!r})".format(*box)


def format_task(task: Task) -> str:
    return (
        f"Task(id={task.id!r}, question={task.question!r}, images={task.images!r}, audio={task.audio!r}, "
        f"options={task.options!r}, answers={task.answers!r}, description={task.description!r}, "
        f"box={format_box(task.box)}, category={task.category!r}, trajectory={task.trajectory!r}, "
        f"provenance={task.provenance!r}, checklist={task.checklist!r}, secret={task.secret!r})"
    )


def format_image(path: str, asset: str) -> str:
    return f"Picture(path={path!r}, asset={asset!r})"


def format_media(media: Media | None) -> str:
    if media is None:
        return "None"
    return f"Media(kind={media.kind!r}, url={media.url!r}, caption={media.caption!r}, asset={media.asset!r})"


def format_recording(recording: Recording | None) -> str:
    if recording is None:
        return "None"
    return (
        f"Recording(path={recording.path!r}, label={recording.label!r}, kind={recording.kind!r}, "
        f"content={recording.content!r})"
    )


def format_collage_order(task: Task, asset: str, copy_index: int) -> str:
    return f"Order(task={format_task(task)}, picture={asset!r}, copy={copy_index!r})"


def format_regions_order(path: str, asset: str, annotated: Annotated | None, is_tiled: bool) -> str:
    return f"Order(picture={format_image(path, asset)}, annotated={_format_annotated(annotated)}, tiled={is_tiled!r})"


def format_multihop_order(page: str, images: Sequence[Media]) -> str:
    return f"Order(page={page!r}, pictures={_format_tuple(map(format_media, images))})"


def format_audio_order(setting: str, recording: Recording | None, video: Media | None) -> str:
    return f"Order(setting={setting!r}, recording={format_recording(recording)}, video={format_media(video)})"


def _list_changed_values(settings: Settings, section: str) -> dict[str, Any]:
    values = getattr(settings, section).model_dump(mode="json", exclude_defaults=True, exclude={"api_key_env"})
    return {f"{section}.{name}": value for name, value in values.items()}


def _format_annotated(annotated: Annotated | None) -> str:
    if annotated is None:
        return "None"
    size, detections, crowds, absent = annotated
    boxes = _format_tuple(f"Detection(label={label!r}, box={format_box(box)})" for label, box in detections)
    return f"Annotated(size={_format_size(size)}, boxes={boxes}, crowds={crowds!r}, absent={absent!r})"


def _format_message(message: Message) -> str:
    parts = _format_tuple(map(_format_part, message.parts))
    calls = _format_tuple(map(_format_call, message.calls))
    return (
        f"Message(role={message.role!r}, parts={parts}, calls={calls}, call_id={message.call_id!r}, "
        f"sampled={message.sampled!r}, echo={message.echo!r})"
    )


def _format_part(part: Part) -> str:
    match part:
        case View(asset, size):
            return f"View(asset={asset!r}, size={_format_size(size)})"
        case Sound(asset, start, end):
            return f"Sound(asset={asset!r}, start={start!r}, end={end!r})"
    return repr(part)


def _format_call(call: Call) -> str:
    return f"Call(id={call.id!r}, name={call.name!r}, arguments={call.arguments!r})"


def _format_sampling(sampling: Sampling) -> str:
    return (
        f"Sampling(max_new_tokens={sampling.max_new_tokens!r}, temperature={sampling.temperature!r}, "
        f"seed={sampling.seed!r}, ignore_eos={sampling.ignore_eos!r}, tools={sampling.tools!r}, "
        f"may_call={sampling.may_call!r})"
    )


def _format_size(size: Size | None) -> str:
    return "None" if size is None else "Size(width={!r}, height={!r})".format(*size)


def _format_tuple(texts: Iterable[str]) -> str:
    members = list(texts)
    return f"({members[0]},)" if len(members) == 1 else f"({', '.join(members)})"


def _hash_escaped(text: str) -> str:
    """The escaping is that of `ascii()`."""
    return hashlib.sha256(text.encode("ascii", "backslashreplace")).hexdigest()
