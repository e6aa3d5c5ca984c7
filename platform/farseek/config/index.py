"""Settings of `farseek index`. A library keeps those that it was built with."""

from farseek.config.section import Section


class IndexSettings(Section):
    text_model: str | None = "sentence-transformers/all-MiniLM-L6-v2"
    """Embeds passages and captions; `null` leaves BM25 alone."""
    visual_model: str | None = "facebook/dinov2-small"
    """Embeds pictures for `visual_search`; `null` turns that off."""
    image_text_model: str | None = None
    """A CLIP or SigLIP model, with which words find pictures and video that have no caption."""
    ocr: bool = True
    """Read the text in pictures, scanned pages and video frames."""
    speech: bool = True
    """Transcribe audio and video, with `tools.speech_model`."""
