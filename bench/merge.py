"""`farseek merge` against mergekit, on random models shaped like Qwen2.5-7B, of about 4 GB each.

    python bench/merge.py [MERGEKIT_YAML_PROGRAM]

mergekit cannot blend a text model into a vision model, so it gets two text models. This needs 20 GB of disk.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from measuring import Cost

# The width and vocabulary of Qwen2.5-7B, so that each table is as large as a real one: 1.09 GB.
LANGUAGE = {
    "vocab_size": 152_064,
    "hidden_size": 3584,
    "intermediate_size": 18_944,
    "num_hidden_layers": 4,
    "num_attention_heads": 28,
    "num_key_value_heads": 4,
}
TOWER = {"depth": 1, "hidden_size": 512, "fullatt_block_indexes": [0], "out_hidden_size": 3584}


def build(vision: Path, text: Path) -> None:
    import torch
    import transformers as hf
    from tokenizers import Tokenizer, models

    words = Tokenizer(models.BPE({f"token{row}": row for row in range(151_643)}, []))
    for folder, kind, config in (
        (text, hf.AutoModelForCausalLM, hf.Qwen2Config(**LANGUAGE)),
        (
            vision,
            hf.AutoModelForImageTextToText,
            hf.Qwen2_5_VLConfig(text_config=LANGUAGE, vision_config=TOWER),
        ),
    ):
        with torch.device("meta"):
            model = kind.from_config(config, dtype=torch.bfloat16)
        for weight in model.to_empty(device="cpu").parameters():
            weight.data.uniform_(-0.05, 0.05)
        model.save_pretrained(folder)
        words.add_special_tokens([f"<{folder.name}>"])
        words.save(str(folder / "tokenizer.json"))


def cost_of(command: list[str | Path]) -> Cost:
    os.sync()  # neither waits for what was written before
    started = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=sys.stderr).pid, 0)
    if status:
        sys.exit("the merge failed")
    return Cost(time.perf_counter() - started, usage.ru_maxrss * 1024)


def check(vision: Path, text: Path, out: Path) -> None:
    import torch
    import transformers as hf

    merged, problems = hf.AutoModelForImageTextToText.from_pretrained(out, output_loading_info=True)
    assert not any(problems.values()), problems
    ours = hf.AutoModelForImageTextToText.from_pretrained(vision)
    theirs = hf.AutoModelForCausalLM.from_pretrained(text)
    actual, our_rows, their_rows = (model.lm_head.weight[::1000] for model in (merged, ours, theirs))
    assert torch.equal(actual, (0.8 * our_rows.float() + 0.2 * their_rows.float()).bfloat16())


def with_mergekit(program: str, text: Path) -> Cost:
    shutil.copytree(text, other := text.with_name("other"))
    models = [{"model": str(model), "parameters": {"weight": share}} for model, share in ((text, 0.8), (other, 0.2))]
    (config := text.with_name("merge.yaml")).write_text(json.dumps({"merge_method": "linear", "models": models}))
    # Small shards keep its memory down, and cost it no time.
    return cost_of(
        [program, config, text.with_name("theirs"), "--no-copy-tokenizer", "--out-shard-size", "500M", "--quiet"]
    )


def main(mergekit: str | None = None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        vision, text, out = (Path(folder, name) for name in ("vision", "text", "merged"))
        # A child's peak starts at its parent's, so this process stays small until the merge has run.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(build, vision, text).result()
        ours = cost_of([sys.executable, "-m", "farseek", "merge", vision, text, "--out", out])
        size = sum(path.stat().st_size for path in vision.glob("*.safetensors"))
        print(f"A checkpoint of {size / 1e9:.2f} GB\n  farseek  {ours}")
        if mergekit:
            print(
                f"  mergekit {(theirs := with_mergekit(mergekit, text))}\n  ratio {theirs.seconds / ours.seconds:.1f}x"
            )
        check(vision, text, out)
        print("The result loads in transformers.")


if __name__ == "__main__":
    main(*sys.argv[1:])
