from unittest import mock

from farseek import wiring
from farseek.config.index import IndexSettings
from farseek.config.loading import settings_from
from farseek.models.speech import Transcriber
from farseek.sources.library import indexing


def test_the_device_setting_reaches_every_helper_model(tmp_path, monkeypatch):
    """The models load at their first use, so none is loaded here."""
    transcriber_class = mock.Mock(wraps=Transcriber)
    engines_class = mock.Mock(wraps=indexing.Engines)
    monkeypatch.setattr(wiring, "Transcriber", transcriber_class)
    monkeypatch.setattr(indexing, "Transcriber", transcriber_class)
    monkeypatch.setattr(indexing, "Engines", engines_class)
    directory = tmp_path / "library"
    indexing.build(
        [], directory, IndexSettings(image_text_model="owner/clip"), "whisper", lambda *_: None, device="cpu"
    )
    (library,) = wiring.build_kit(settings_from({"library": str(directory), "device": "cpu"})).sources
    models = [library.reranker, library.engines.text, library.engines.visual, library.engines.image_text]
    assert [model.device for model in models] == ["cpu"] * 4
    assert [call.args[1] for call in transcriber_class.call_args_list] == ["cpu"] * 2
    assert engines_class.call_args.kwargs["device"] == "cpu"
