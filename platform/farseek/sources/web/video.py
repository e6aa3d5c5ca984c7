"""Clips from video sites, with yt-dlp."""

import contextlib
import functools
import heapq
import logging
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import av

from farseek.assets.clips import FORMATS, MAX_SECONDS
from farseek.config.web import WebSettings
from farseek.errors import SourceError

HEIGHT = 480

log = logging.getLogger("yt_dlp")
log.addHandler(logging.NullHandler())  # its errors are raised too


@functools.cache
def _extractors(sites: tuple[str, ...]) -> list[Any]:
    from yt_dlp.extractor import gen_extractor_classes

    return [extractor for extractor in gen_extractor_classes() if extractor.IE_NAME.lower() in sites]


def is_video_site(url: str, settings: WebSettings) -> bool:
    return any(extractor.suitable(url) for extractor in _extractors(tuple(settings.video_sites)))


def download(url: str, folder: Path, settings: WebSettings) -> Path:
    """yt-dlp's own size limit trusts the site, and skips a file without a word, so the caps are checked here."""
    import yt_dlp

    deadline, limit = time.monotonic() + 10 * settings.timeout, 10 * settings.megabytes

    def watch(progress: dict[str, Any]) -> None:
        if max(progress.get("downloaded_bytes") or 0, progress.get("total_bytes") or 0) > limit * 10**6:
            raise SourceError(f"the video is larger than the limit of {limit:g} MB")
        if time.monotonic() > deadline:
            raise SourceError(f"the video took longer than {10 * settings.timeout:g} s")

    options = {
        "allowed_extractors": settings.video_sites,
        # yt-dlp joins video and audio only with FFmpeg's program. Without it, they are downloaded as two files.
        "format": "bv*+ba/b" if shutil.which("ffmpeg") else "b/(bv*,ba)",
        "format_sort": [f"res:{HEIGHT}"],
        "outtmpl": {"default": "clip.%(format_id)s.%(ext)s"},
        "paths": {"home": str(folder)},
        "noplaylist": True,
        "playlist_items": "1",
        "socket_timeout": settings.timeout,
        "retries": settings.attempts - 1,
        "progress_hooks": [watch],
        "proxy": settings.proxy or "",
        "logger": log,
        "noprogress": True,
        "cachedir": False,
    }
    try:
        with yt_dlp.YoutubeDL(options) as downloader:
            about = downloader.extract_info(url, download=False)
            about = next(iter(about.get("entries") or ()), about)
            if about.get("is_live") or (about.get("duration") or 0) > MAX_SECONDS:
                raise SourceError(f"the video is live, or longer than {MAX_SECONDS // 3600} hours")
            downloader.process_ie_result(about, download=True)
    except yt_dlp.utils.YoutubeDLError as error:
        raise SourceError(f"the video cannot be had: {str(error).removeprefix('ERROR: ')[:300]}") from None
    files = sorted(folder.glob("clip.*"))
    if not files:
        raise SourceError("there is no video at that address")
    return files[0] if len(files) == 1 else _mux_files(files, folder / "joined.mkv")


def _mux_files(paths: Sequence[Path], output_path: Path) -> Path:
    """Copy the video and audio streams of `paths` into one file, in time order and without re-encoding."""
    try:
        with contextlib.ExitStack() as stack:
            # Without `bitexact`, each Matroska file gets a random id, and the same video another asset id.
            output = stack.enter_context(av.open(output_path, "w", container_options={"fflags": "+bitexact"}))
            sources = [
                stack.enter_context(av.open(path, container_options={"format_whitelist": FORMATS})) for path in paths
            ]
            packet_iterators = [_add_streams(source, output) for source in sources]
            for packet in heapq.merge(*packet_iterators, key=lambda packet: (packet.dts or 0) * packet.time_base):
                output.mux(packet)
    except (av.FFmpegError, ValueError) as error:
        raise SourceError(f"the video and its audio cannot be joined: {error}") from None
    return output_path


def _add_streams(source: Any, output: Any) -> Iterator[Any]:
    """Add the streams of `source` to `output` now. Returns their packets, each assigned to its new stream."""
    streams = [*source.streams.video, *source.streams.audio]
    copies = {stream.index: output.add_stream_from_template(stream) for stream in streams}

    def reassign_packet(packet: Any) -> Any:
        packet.stream = copies[packet.stream.index]
        return packet

    return (reassign_packet(packet) for packet in source.demux(streams) if packet.size)
