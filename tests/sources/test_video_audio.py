import av

from farseek.assets import clips
from farseek.config.web import WebSettings
from farseek.sources.web import video
from searching import film
from standins import web_server

MANIFEST = """<MPD xmlns="urn:mpeg:dash:schema:mpd:2011" type="static" mediaPresentationDuration="PT7S"><Period>
<AdaptationSet mimeType="video/mp4"><Representation id="v" codecs="avc1.64000a" width="64" height="48" bandwidth="9000">
<BaseURL>video.mp4</BaseURL></Representation></AdaptationSet>
<AdaptationSet mimeType="audio/mp4"><Representation id="a" codecs="mp4a.40.2" bandwidth="9000">
<BaseURL>audio.mp4</BaseURL></Representation></AdaptationSet>
</Period></MPD>"""


def extract_stream(source_path, kind):
    output_path = source_path.with_name(f"{kind}.mp4")
    with av.open(source_path) as source, av.open(output_path, "w") as output:
        (stream,) = getattr(source.streams, kind)
        copy = output.add_stream_from_template(stream)
        for packet in source.demux(stream):
            if packet.size:
                packet.stream = copy
                output.mux(packet)
    return output_path.read_bytes()


def test_separate_video_and_audio_are_joined_without_the_ffmpeg_program(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    original = film(tmp_path / "original.mp4", seconds=7, tone=True)
    files = {f"/{kind}.mp4": extract_stream(original, kind) for kind in ("video", "audio")}

    def answer(request):
        if request.path in files:
            return 200, files[request.path], {"Content-Type": "video/mp4"}
        return 200, MANIFEST, {"Content-Type": "application/dash+xml"}

    settings = WebSettings(video_sites=["generic"])
    with web_server(answer) as (url, _):
        first, second = [video.download(f"{url}/clip.mpd", tmp_path / name, settings) for name in "ab"]
    clip = clips.probe(first, "clip")
    assert (clip.kind, clip.has_sound, round(clip.seconds)) == ("video", True, 7)
    assert abs(clips.sound(first, 5.2, 5.8)).max() > 100 * abs(clips.sound(first, 1, 2)).max()
    assert first.read_bytes() == second.read_bytes()  # so that it has one asset id
