"""Writes sample evaluations to a zip file: python tests/stored/write_evaluations.py ARCHIVE

evaluations/5cb3427.zip was written with that release's source on PYTHONPATH. Never rewrite it.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from PIL import Image

from processes import succeed
from standins import chat_endpoint, completion

# Task id -> the accepted answer, the reasoner's reply, and the judge's verdict.
QUESTIONS = {
    "exact": ("12", "\\boxed{12}", "no"),
    "false-accept": ("5 MW", "\\boxed{5 mW}", "no"),
    "false-reject": ("50%", "\\boxed{50\\%}", "no"),
    "alternatives": ("7", "It is \\boxed{6} or \\boxed{7}", "no"),
    "judged-correct": ("Paris", "\\boxed{the French capital}", "yes"),
    "judged-wrong": ("Paris", "\\boxed{Lyon}", "no"),
}
# Description -> the true box, and the searcher's reply.
REGIONS = {
    "found": ([0, 0, 32, 32], "<think>Top left.</think><answer>[0, 0, 500, 500]</answer>"),
    "absent": (None, "<think>Nothing.</think><answer>[0, 0, 0, 0]</answer>"),
    "malformed": (None, "I cannot tell."),
}
BM25 = ["index.text_model=null", "index.visual_model=null", "index.ocr=false", "index.speech=false"]
COMMANDS = {
    "answers": [
        "questions.jsonl",
        "reasoner.model=m",
        "reasoner.base_url={url}",
        "judge.model=j",
        "judge.base_url={url}",
    ],
    "limited": ["numbers.jsonl", "reasoner.model=m", "reasoner.base_url={url}", "library=library", "limit=4"],
    "boxes": ["regions.jsonl", "model=s", "searcher.base_url={url}", "searcher.family=qwen3_vl"],
}


def build_command(name, url):
    return ["eval", *(argument.format(url=url) for argument in COMMANDS[name]), f"out={name}"]


def reply_to(body):
    text = json.dumps(body["messages"])
    if body["model"] == "s":
        return completion(next(reply for name, (_, reply) in REGIONS.items() if f"the {name} mark" in text))
    for name, (_, reply, verdict) in QUESTIONS.items():
        if f"Question {name}?" in text:
            return completion(verdict if body["model"] == "j" else reply)
    return completion("\\boxed{1}")


def write_rows(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_inputs():
    Image.new("RGB", (64, 64), "red").save("scan.bmp")  # uncompressed, so another colour has the same size
    questions = [
        {"id": name, "question": f"Question {name}?", "answer": answer} for name, (answer, _, _) in QUESTIONS.items()
    ]
    questions[0]["image"] = "scan.bmp"
    write_rows("questions.jsonl", questions)
    numbers = [{"id": index, "question": f"Number {index}?", "answer": "1", "image": "scan.bmp"} for index in range(40)]
    write_rows("numbers.jsonl", numbers)
    regions = [
        {"id": name, "description": f"the {name} mark", "box": box, "image": "scan.bmp"}
        for name, (box, _) in REGIONS.items()
    ]
    write_rows("regions.jsonl", regions)
    Path("docs").mkdir()
    Path("docs/harbour.txt").write_text("The harbour wall was built by Ada Quill in 1823.")


if __name__ == "__main__":
    archive = Path(sys.argv[1]).absolute().with_suffix("")
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryDirectory() as home:
        os.chdir(directory)
        os.environ.update(FARSEEK_HOME=home, RAY_ADDRESS="local")
        write_inputs()
        succeed(["farseek", "index", "docs", "--out", "library", *BM25])
        with chat_endpoint(reply_to) as (url, _):
            for name in COMMANDS:
                succeed(["farseek", *build_command(name, url)])
                Path(name, "report.html").unlink()
        shutil.make_archive(str(archive), "zip")
