"""Sites, clips and tool calls for tests."""

import asyncio
import io

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from warcio.statusandheaders import StatusAndHeaders
from warcio.warcwriter import WARCWriter

from farseek import wiring
from farseek.assets.store import open_store
from farseek.config.loading import settings_from
from farseek.tools.seen import Seen
from farseek.tools.tool import call_tool

LOCAL = {"web.hosts": ["127.0.0.1"], "web.per_second": 1000, "web.cache_hours": 0}
LOCAL_WEB = {**LOCAL, "web.search": "none"}  # the web is on, with no search provider
FILLER = "The committee met on a rainy afternoon, and talked at length about the state of the harbour wall. "


class Tools:
    """The tools of one episode, called as a model calls them."""

    def __init__(self, settings, question="", by_user=False):
        kit = wiring.build_kit(settings_from(settings))
        self.seen = Seen(open_store(), kit.sources, by_user)
        self.tools = kit.every_tool(self.seen, question)

    def __call__(self, name, **arguments):
        return asyncio.run(call_tool(self.tools, name, arguments))


def article(title, *body):
    """HTML with furniture around it. Each part of the body is a tag, or a paragraph's text."""
    parts = "".join(part if part.startswith("<") else f"<p>{part}</p>" for part in body)
    menu = '<nav><img src="/logo.png" alt="Our logo"><a href="/">Home</a><a href="/shop">Shop</a></nav>'
    body = f"{menu}<article>{parts}</article><footer>Cookies</footer>"
    return f"<html><head><title>{title}</title></head><body>{body}</body></html>"


def figure(src, caption):
    return f'<figure><img src="{src}"><figcaption>{caption}</figcaption></figure>'


def drawing(seed, text="", size=(400, 300), kind="PNG"):
    """A picture file's bytes, with corners enough to be told from others."""
    rng, image = np.random.default_rng(seed), Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(image)
    for _ in range(0 if text else 60):
        corners = rng.integers(0, size, 2) + rng.integers(-40, 40, (3, 2))
        draw.polygon([*map(tuple, corners.tolist())], tuple(rng.integers(0, 256, 3).tolist()))
    draw.text((20, size[1] // 2), text, "black", ImageFont.load_default(36))
    image.save(content := io.BytesIO(), kind)
    return content.getvalue()


def film(path, seconds=12, rate=10, tone=False):
    """A video whose grey level is twice its frame's number. The tone sounds in second 5 alone."""
    with av.open(str(path), "w") as container:
        video = container.add_stream("libx264", rate, width=64, height=48, options={"g": "25", "crf": "10"})
        audio = container.add_stream("aac", 44_100, layout="mono") if tone else None
        for number in range(seconds * rate):
            container.mux(video.encode(av.VideoFrame.from_ndarray(np.full((48, 64, 3), 2 * number, np.uint8))))
        container.mux(video.encode())
        if audio:
            times = np.arange(seconds * 44_100) / 44_100
            samples = (0.5 * np.sin(2 * np.pi * 440 * times) * (times.astype(int) == 5)).astype(np.float32)
            frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
            frame.sample_rate, frame.pts = 44_100, 0
            container.mux([*audio.encode(frame), *audio.encode()])
    return path


def write_warc(path, replies):
    """A crawl of http://a.test/. Each reply is a path, a status, headers and a body."""
    with path.open("wb") as file:
        writer = WARCWriter(file, gzip=path.suffix == ".gz")
        for name, status, headers, content in replies:
            head = StatusAndHeaders(status, list(headers.items()), "HTTP/1.1")
            url = f"http://a.test/{name}"
            writer.write_record(writer.create_warc_record(url, "response", io.BytesIO(content), http_headers=head))
