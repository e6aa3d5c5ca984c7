"""`farseek eval` and `farseek compare`, as a user runs them."""

import base64
import hashlib
import json
import shutil
import threading
import time
from collections import Counter

import mlflow
import pytest
from playwright.sync_api import expect, sync_playwright

from episodes import picture
from farseek.cli.main import main
from farseek.tracking import tracking_uri
from processes import background, succeed, wait_for
from standins import chat_endpoint, completion, failure
from writer import text_of

HTML = "</script><img src=x onerror=\"document.title='run'\"><b>bold</b>"
HIDDEN = "the zebra's own secret"


def encrypted(text):
    key = hashlib.sha256(b"canary").digest()
    return base64.b64encode(bytes(byte ^ key[n % 32] for n, byte in enumerate(text.encode()))).decode()


@pytest.fixture(scope="module")
def evaluated(tmp_path_factory):
    """An evaluation that is killed, resumed through some failures, and run a third time."""
    folder = tmp_path_factory.mktemp("eval")
    (folder / "a.png").write_bytes(picture(0))
    rows = [{"id": n, "question": f"Number {n}?", "answer": n, "category": "ab"[n % 2]} for n in range(20)]
    rows[0] |= {"image": "a.png", "box": [30, 40, 120, 100]}
    rows.append(
        {"id": "s", "question": encrypted(f"Number 99? {HIDDEN}"), "answer": encrypted(HIDDEN), "canary": "canary"}
    )
    (tasks := folder / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    asked, phase, released, out = Counter(), {"now": "kill"}, threading.Event(), folder / "out"

    def model(body):
        if body["model"] == "judge":
            return completion("no" if "Number 7" not in str(body) else "yes" if phase["now"] == "mended" else "hmm")
        number = int(text_of(body["messages"][1]).split("Number ")[1].partition("?")[0])
        if phase["now"] == "kill" and number >= 5:
            released.wait(120)
            return completion("late")
        if number == 0 and len(body["messages"]) == 2:
            return completion("Closer.", [("zoom_in", {"region": [0, 0, 500, 500]})])
        asked[number] += 1
        if phase["now"] == "flaky" and number in (5, 99):
            return failure(400, f"refused: {body['messages'][1]}")
        time.sleep(4 * (phase["now"] == "flaky" and number == 6))
        return completion({0: HTML, 1: "112", 7: "seven or so", 99: HIDDEN}.get(number, f"\\boxed{{{number}}}"))

    with chat_endpoint(model) as (url, _):
        command = ["farseek", "eval", tasks, f"out={out}", "reasoner.model=m", f"reasoner.base_url={url}"]
        command += ["judge.model=judge", f"judge.base_url={url}", "rollout_actors=2"]
        with background(command, folder / "log"):
            wait_for(lambda: len(list(out.glob("results/*-0.json"))) == 5)
        phase["now"] = "flaky"
        released.set()
        printed = succeed([*command, "eval.timeout=3"])
        flaky, phase["now"] = json.loads((out / "summary.json").read_bytes()), "mended"
        leaked = HIDDEN.split()[1] in (out / "results.jsonl").read_text() + printed.stderr
        succeed(command)
    return out, asked, flaky, leaked


def test_failures_count_as_errors_and_only_they_are_tried_again(evaluated):
    out, asked, flaky, _ = evaluated
    assert [flaky[key] for key in ("total", "correct", "errors")] == [21, 15, 4]
    assert {number for number, count in asked.items() if count > 1} == {5, 6, 99} and len(
        asked
    ) == 21  # 7 was only judged again
    summary = json.loads((out / "summary.json").read_bytes())
    assert [summary[key] for key in ("total", "correct", "errors", "accuracy")] == [21, 19, 0, 19 / 21]
    assert [summary["categories"][name]["correct"] for name in "ab"] == [9, 9]
    assert summary["calls"] == {"zoom_in": 1 / 21} and summary["turns"] == 22 / 21


def test_mlflow_has_the_figures_and_traces_and_no_file_has_an_encrypted_tasks_text(evaluated, home):
    out, _, _, leaked = evaluated
    client = mlflow.MlflowClient(tracking_uri())
    experiment = client.get_experiment_by_name("farseek").experiment_id
    key = json.loads((out / "run.json").read_bytes())["id"]
    (run,) = client.search_runs([experiment], f"tags.`farseek.key` = '{key}/eval'")
    assert run.data.metrics["accuracy_interval.low"] < run.data.metrics["accuracy"] == 19 / 21
    traces = client.search_traces(locations=[experiment], run_id=run.info.run_id, max_results=100)
    by_name = {trace.data.spans[0].name: trace for trace in traces}
    assert {str(n) for n in range(20)} | {"s"} <= by_name.keys()
    assert [span.name for span in by_name["0"].data.spans] == ["0", "model", "zoom_in", "model"]
    files = [
        path for path in [*out.rglob("*"), *home.glob("mlflow.db*"), *home.glob("artifacts/**/*")] if path.is_file()
    ]
    assert not leaked and not any(b"zebra" in path.read_bytes() for path in files if path.stat().st_size < 2**26)


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on the PATH")
def test_the_report_draws_boxes_and_shows_html_as_text(evaluated, tmp_path):
    alone = shutil.copy(evaluated[0] / "report.html", tmp_path)
    with sync_playwright() as playwright:
        page, problems = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(), []
        page.on("pageerror", problems.append)
        page.goto(f"file://{alone}")
        expect(page.get_by_role("row", name="All")).to_contain_text("90.5%")
        page.get_by_label("Show").select_option("wrong")
        expect(page.locator("details:visible")).to_have_count(2)
        page.get_by_text("Number 0?").click()
        expect(page.locator(".answered")).to_have_text(f"Answer: {HTML}")
        image, box = (page.locator(own).first.bounding_box() for own in (".picture img", ".box.truth"))
        assert (box["x"] - image["x"], box["y"] - image["y"], box["width"]) == pytest.approx((30, 40, 90), abs=1)
        assert (
            page.locator(".box.zoom").count() == 1 and page.locator(".step img").evaluate("i => i.naturalWidth") == 150
        )
        assert page.title() == "m on tasks.jsonl" and not problems


def test_compare_prints_the_difference_and_the_flips(evaluated, tmp_path, capsys):
    other = shutil.copytree(evaluated[0], tmp_path / "other")
    for path in other.glob("results/*-0.json"):
        path.write_text(
            json.dumps(
                record | {"score": float(record["id"] != "3")} if (record := json.loads(path.read_bytes())) else 0
            )
        )
    with pytest.raises(SystemExit):
        main(["compare", str(evaluated[0]), str(other)])
    printed = capsys.readouterr().out
    assert "+0.048  95% interval -0." in printed and "second (2): 0, 1" in printed and "first (1): 3" in printed
