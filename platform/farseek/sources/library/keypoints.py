"""Whether two pictures show the same thing, by matching corners. Embeddings alone confuse a chart with its like."""

import cv2
import numpy as np
from PIL import Image

from farseek.assets.geometry import scale_to_area
from farseek.types import Size

PIXELS = 512 * 512
POINTS = 600
ENOUGH = 10  # matches that agree; chance gives fewer
_POINT = np.dtype([("place", "<f4", 2), ("look", "u1", 32)])


def keypoints(image: Image.Image) -> bytes:
    grey = image.convert("L").resize(scale_to_area(Size(*image.size), PIXELS, PIXELS), Image.Resampling.BICUBIC)
    points, looks = cv2.ORB.create(POINTS, edgeThreshold=19, fastThreshold=10).detectAndCompute(np.asarray(grey), None)
    return np.array([(point.pt, looks[i]) for i, point in enumerate(points)], _POINT).tobytes()


def agreement(query: bytes, candidate: bytes) -> int:
    """How many matching points one shift, turn and scale explains; 0 if that could be chance."""
    ours, theirs = np.frombuffer(query, _POINT), np.frombuffer(candidate, _POINT)
    if min(len(ours), len(theirs)) < ENOUGH:
        return 0
    matches = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(ours["look"].copy(), theirs["look"].copy())
    if len(matches) < ENOUGH:
        return 0
    here, there = ours["place"][[m.queryIdx for m in matches]], theirs["place"][[m.trainIdx for m in matches]]
    motion, fitting = cv2.estimateAffinePartial2D(here, there, ransacReprojThreshold=4, maxIters=500)
    count = 0 if motion is None or not 0.1 < np.hypot(*motion[0, :2]) < 10 else int(fitting.sum())
    return count if count >= ENOUGH else 0
