"""Blending a text model into the language model of a vision model. Importing this does not import torch."""

from farseek.learning.merge.pair import check_pair
from farseek.learning.merge.run import Report, merge

__all__ = ["Report", "check_pair", "merge"]
