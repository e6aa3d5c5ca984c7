"""Recall of the layout detector against a COCO file's boxes: `python bench/layout.py FILE [key=value…]`."""

import sys
from collections import Counter
from pathlib import Path

from farseek.assets.geometry import coverage, iou
from farseek.assets.store import open_store
from farseek.config.loading import load_settings
from farseek.synthesis.coco import read_coco
from farseek.synthesis.survey import detections


def main() -> None:
    file, settings, store = Path(sys.argv[1]), load_settings(sys.argv[2:]).regions, open_store()
    total, matched, covered = Counter[str](), Counter[str](), Counter[str]()
    for path, annotated in read_coco(file, file.parent).items():
        found = [box for _, box in detections(store, store.add_file(path), settings)]
        for label, truth in annotated.boxes:
            for name in label, "all":
                total[name] += 1
                matched[name] += any(iou(box, truth) >= 0.5 for box in found)
                covered[name] += any(coverage(box, truth) >= 0.8 for box in found)
    print("class   boxes  IoU >= 0.5  80% inside a detection")
    for name, count in total.most_common():
        print(f"{name:<7} {count:>5}  {matched[name] / count:>10.2f}  {covered[name] / count:>10.2f}")


if __name__ == "__main__":
    main()
