import av
import numpy as np
import pytest

from farseek.assets import clips
from farseek.errors import InputError
from farseek.models.speech import WINDOW, windows
from searching import drawing, film


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_frames_and_sound_are_those_of_the_times_asked_for(tmp_path, suffix):
    path = film(tmp_path / f"a.{suffix}", tone=True)
    assert clips.probe(path, "a") == ("video", pytest.approx(12, abs=0.3), True)
    frames = list(clips.frames(path, [0.05, 0.06, 4.95, 5.25, 11.55, 99]))
    assert [time for time, _ in frames] == pytest.approx([0, 4.9, 5.2, 11.5, 11.9], abs=0.11)
    assert [np.mean(image) / 20 for _, image in frames] == pytest.approx([time for time, _ in frames], abs=0.16)
    for start in 0, 4:
        loud = np.flatnonzero(abs(clips.sound(path, start, 8)) > 0.2) / clips.RATE + start
        assert (loud[0], loud[-1]) == pytest.approx((5, 6), abs=0.06)


@pytest.mark.parametrize(
    "content", [b"", b"words", drawing(0), b"#EXTM3U\n#EXTINF:12,\na.ts\n", b"ffconcat version 1.0\nfile a.ts\n"]
)
def test_what_is_no_clip_is_refused_and_a_playlist_opens_nothing(tmp_path, content):
    film(tmp_path / "a.ts")
    (path := tmp_path / "b.m3u8").write_bytes(content)
    with pytest.raises(InputError, match="mine cannot be read"):
        clips.probe(path, "mine")


def test_every_real_clip_reads(data):
    lengths = {"bird.mkv": 2.1, "book.mkv": 3.7, "bottle-detection.mp4": 39.9, "flower.webm": 5.1, "friday.mp4": 6.2}
    for name, seconds in lengths.items():
        clip = clips.probe(path := data / "video" / name, name)
        assert clip == ("video", pytest.approx(seconds, abs=0.1), name.startswith("f"))
        assert len(list(clips.frames(path, clips.evenly(0, clip.seconds, 4)))) == 4
        assert bool(len(clips.sound(path, 0, 1))) == clip.has_sound


def test_windows_cover_all_speech_and_fit_whisper():
    rng = np.random.default_rng(0)
    for _ in range(50):
        edges = np.cumsum(rng.integers(1, 8 * clips.RATE, 40)).tolist()
        voiced = list(zip(edges[::2], edges[1::2], strict=True))
        joined = list(windows(voiced))
        assert all(end - start <= WINDOW for start, end in joined)
        assert all(sum(start <= a and b <= end for start, end in joined) == 1 for a, b in voiced)


def test_joined_recordings_read_through_their_seam(tmp_path):
    with (path := tmp_path / "joined.mp3").open("wb") as file:
        for rate in 44_100, 22_050:
            with av.open(str(tmp_path / "part.mp3"), "w") as container:
                stream = container.add_stream("mp3", rate, layout="mono")
                frame = av.AudioFrame.from_ndarray(np.sin(np.arange(2 * rate, dtype="f")[None] / 9), "fltp", "mono")
                frame.sample_rate, frame.pts = rate, 0
                container.mux([*stream.encode(frame), *stream.encode()])
            file.write((tmp_path / "part.mp3").read_bytes())
    assert abs(clips.sound(path, 0, 4)[-clips.RATE :]).mean() > 0.3


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [
        *[("wav", "pcm_s24le"), ("flac", "flac"), ("mp3", "mp3"), ("m4a", "aac"), ("aac", "aac"), ("ogg", "libopus")],
        *[("webm", "libopus"), ("aiff", "pcm_s16be"), ("wma", "wmav2"), ("caf", "alac")],
    ],
)
def test_sound_reads_in_the_usual_containers(tmp_path, suffix, codec):
    with av.open(str(path := tmp_path / f"a.{suffix}"), "w") as container:
        stream = container.add_stream(codec, 48_000, layout="stereo", bit_rate=128_000)
        tone = 0.4 * np.sin(2 * np.pi * 440 * np.arange(2 * 48_000, dtype="f") / 48_000)
        frame = av.AudioFrame.from_ndarray(np.stack([tone, tone]), "fltp", "stereo")
        frame.sample_rate, frame.pts = 48_000, 0
        container.mux([*stream.encode(frame), *stream.encode()])
    assert clips.probe(path, "a") == ("audio", pytest.approx(2, abs=0.2), True)
    assert abs(np.fft.rfft(clips.sound(path, 0.5, 1.5))).argmax() == 440


@pytest.mark.parametrize("suffix", ["mp4", "mov", "mkv", "flv"])
def test_a_video_with_no_sound_track_has_frames_and_no_samples(tmp_path, suffix):
    path = film(tmp_path / f"a.{suffix}", 3)
    assert clips.probe(path, "a") == ("video", pytest.approx(3, abs=0.3), False) and not len(clips.sound(path, 0, 1))
    assert [np.mean(image) / 20 for _, image in clips.frames(path, [0.55, 2.55])] == pytest.approx([0.5, 2.5], abs=0.16)
