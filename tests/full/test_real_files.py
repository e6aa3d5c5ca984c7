import json

from processes import run, succeed
from runs import RANDOM, metrics, write_tasks


def test_grpo_steps_on_real_forms_and_a_real_map_and_a_search_of_64_megapixels(checkpoint, data, store, tmp_path):
    form = sorted((data / "funsd/annotations").iterdir())[0]
    labelled = {
        data / "funsd/images" / f"{form.stem}.png": json.loads(form.read_bytes())["form"],
        data / "railmaps/tokyo_en.png": json.loads((data / "railmaps/tokyo_en.labels.json").read_bytes())["labels"],
    }
    rows = [
        {"images": [str(image)], "description": f'the text "{label["text"]}"', "box": label["box"]}
        for image, labels in labelled.items()
        for label in labels[:2]
    ]
    given = [f"model={checkpoint('qwen2_5_vl')}", f"tasks={write_tasks(tmp_path / 't.jsonl', rows)}"]
    succeed(["farseek", "train", "grpo", *given, *RANDOM, "searcher.max_pixels=400000", "batch=2", f"out={tmp_path}/o"])
    assert [
        (s["logprob_gap"] < 1e-5, s["tokens/computed"] < s["tokens/unfolded"] / 2) for s in metrics(tmp_path / "o")
    ] == [(True, True)] * 2

    largest = max(map(json.loads, (data / "hires/manifest.jsonl").read_text().splitlines()), key=lambda m: m["width"])
    image = next((data / "hires").glob(largest["file"].split("/")[-1]))
    search = run(["farseek", "locate", image, "the legend", "--json", f"model={tmp_path}/o/model"])
    assert "no valid answer" in search.stderr, search.stderr[-4000:]  # the model ran, and its weights are random
    assert store.size(json.loads(search.stdout)["image_id"]) == (9877, 6518)
