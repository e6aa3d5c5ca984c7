import pytest
from PIL import Image


@pytest.fixture
def folder(tmp_path):
    """A folder with two 100x60 pictures and a clip."""
    (tmp_path / "mes cartes").mkdir()
    Image.new("RGB", (100, 60), "red").save(tmp_path / "a.png")
    Image.new("RGB", (100, 60), "blue").save(tmp_path / "mes cartes" / "été 1.png")
    (tmp_path / "a.ogg").write_bytes(b"OggS")
    return tmp_path
