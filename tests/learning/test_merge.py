import errno
import functools
import json
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import asdict

import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

import tiny
import tiny_text
from farseek.errors import FarseekError, InputError
from farseek.files import read_record
from farseek.learning.merge import check_pair, merge, storage

MOE = "qwen3_vl_moe"
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"


@pytest.fixture(scope="session")
def sibling(tmp_path_factory):
    return functools.cache(
        lambda family, **options: tiny_text.build(family, tmp_path_factory.mktemp("text"), **options)
    )


@pytest.fixture
def pair(checkpoint, sibling, tmp_path, monkeypatch):
    """`pair(family, vision options, text options)` is two folders that the test may edit."""
    monkeypatch.setattr(storage, "CHUNK", 5000)  # splits tiny tensors too, in the middle of a row
    return lambda family="qwen3_vl", vision=(), text=(): (
        shutil.copytree(checkpoint(family, **dict(vision)), tmp_path / "vision"),
        shutil.copytree(sibling(family, **dict(text)), tmp_path / "text"),
    )


@pytest.fixture
def out(tmp_path):
    return tmp_path / "results" / "merged"


@contextmanager
def editing(path):
    is_json = path.suffix == ".json"
    content = json.loads(path.read_text()) if is_json else load_file(path)
    yield content
    path.unlink()  # the tensors still map the old file
    if is_json:
        path.write_text(json.dumps(content))
    else:
        save_file({name: weight.contiguous() for name, weight in content.items()}, path, {"format": "pt"})


def cast(folder, dtype):
    with editing(folder / WEIGHTS) as weights:
        weights.update({name: weight.to(dtype) for name, weight in weights.items()})
    with editing(folder / "config.json") as config:
        config["dtype"] = str(dtype).removeprefix("torch.")


def shard(folder, weights):
    (folder / WEIGHTS).unlink()
    places = {name: f"part{number % 3}.safetensors" for number, name in enumerate(weights)}
    for part in set(places.values()):
        save_file({name: weights[name].clone() for name in weights if places[name] == part}, folder / part)
    (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": places}))


def load(folder, kind=hf.AutoModelForImageTextToText):
    model, problems = kind.from_pretrained(folder, output_loading_info=True)
    assert not any(problems.values())
    return model


def language(model):
    return model.get_decoder().state_dict() | {"head": model.lm_head.weight.detach()}


def assert_merged(vision, text, out, weight=0.2):
    """Compare with the plain computation, on models and tokenisers as transformers loads them."""
    parent, merged = load(vision), load(out)
    ours, theirs = language(parent), language(load(text, hf.AutoModelForCausalLM))
    our_ids, their_ids = (hf.PreTrainedTokenizerFast.from_pretrained(f).get_vocab() for f in (vision, text))
    shared = [token for token in our_ids if token in their_ids]
    assert ours.keys() == theirs.keys()
    for name, actual in language(merged).items():
        rows = their_rows = slice(None)
        if name in ("embed_tokens.weight", "head"):
            rows, their_rows = [our_ids[token] for token in shared], [their_ids[token] for token in shared]
        expected = ours[name].clone()
        blend = (1 - weight) * expected[rows].float() + weight * theirs[name][their_rows].float()
        expected[rows] = blend.to(expected.dtype)
        assert actual.dtype == expected.dtype and torch.equal(actual, expected), name
    towers = [name for name, _ in parent.model.named_children() if not name.endswith("text_model")]
    for tower in set(towers) - {"language_model"}:
        before, after = (getattr(model.model, tower).state_dict() for model in (parent, merged))
        assert all(torch.equal(after[name], before[name]) for name in before), tower
    return merged


def assert_refused(vision, text, out, cause, **options):
    with pytest.raises(InputError, match=cause):
        merge(vision, text, out, **options)
    assert not out.parent.exists()


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_every_family_equals_the_plain_interpolation(family, pair, out):
    vision, text = pair(family)
    merge(vision, text, out)
    assert_merged(vision, text, out)
    for path in vision.glob("*.json"):
        assert (out / path.name).read_bytes() == path.read_bytes()


def test_smolvlm_with_smollm(out):
    report = merge(tiny.SMOLVLM, tiny.SMOLLM, out)
    assert (report.merged_tensors, report.merged_rows, report.kept_rows) == (273, 49_152, 128)
    model, processor = assert_merged(tiny.SMOLVLM, tiny.SMOLLM, out), hf.AutoProcessor.from_pretrained(out)
    question = [{"role": "user", "content": [{"type": "text", "text": "What is the capital of France?"}]}]
    prompt = processor.apply_chat_template(question, add_generation_prompt=True)
    reply = model.float().generate(**processor(text=prompt, return_tensors="pt"), max_new_tokens=7)
    assert "Paris" in processor.decode(reply[0])


def test_smolvlm2_has_a_model_type_of_its_own(pair, out):
    vision, text = pair("smolvlm")
    with editing(vision / "config.json") as config:
        config["model_type"] = "smolvlm"
    merge(vision, text, out)
    assert isinstance(assert_merged(vision, text, out), hf.SmolVLMForConditionalGeneration)


def test_the_names_and_shards_that_the_trainer_writes(pair, out):
    vision, text = pair("qwen2_5_vl", text={"tied": True})
    shard(vision, load(vision).state_dict())
    shard(text, load_file(text / WEIGHTS))
    merge(vision, text, out)
    assert_merged(vision, text, out)
    index = json.loads((out / INDEX).read_text())
    files = {path.name: load_file(path) for path in out.glob("*.safetensors")}
    assert len(files) == 3 and "model.language_model.norm.weight" in index["weight_map"]
    assert index["weight_map"] == {name: file for file, weights in files.items() for name in weights}


def test_a_flat_published_config_is_checked_and_untied(pair, sibling, out):
    vision, text = pair("qwen2_5_vl", {"tied": True})
    with editing(vision / "config.json") as config:
        config.update(config.pop("text_config"), model_type="qwen2_5_vl")
    assert_refused(vision, sibling("qwen2_5_vl", num_hidden_layers=1), out, "num_hidden_layers is 2")
    merge(vision, text, out)
    assert not assert_merged(vision, text, out).config.tie_word_embeddings


@pytest.mark.parametrize("vision_layout", ["published", "in memory"])
@pytest.mark.parametrize("text_layout", ["per expert", "published", "in memory"])
def test_experts_in_any_layout_come_out_as_published(vision_layout, text_layout, pair, checkpoint, out):
    vision, text = pair(MOE)
    original = shutil.copytree(text, text.with_name("original"))
    assert "model.layers.0.mlp.experts.3.up_proj.weight" in load_file(text / WEIGHTS)
    if vision_layout == "in memory":
        shard(vision, load(vision).state_dict())
    if text_layout != "per expert":
        fused = load(text, hf.AutoModelForCausalLM).state_dict()
        if text_layout == "published":
            fused |= {name: weight.mT.contiguous() for name, weight in fused.items() if ".experts." in name}
        shard(text, fused)
    merge(vision, text, out)
    assert_merged(checkpoint(MOE), original, out)
    written = {name: w for path in out.glob("*.safetensors") for name, w in load_file(path).items()}
    assert written["model.language_model.layers.1.mlp.experts.gate_up_proj"].shape == (4, 128, 64)
    assert written["model.language_model.layers.1.mlp.experts.down_proj"].shape == (4, 32, 128)


@pytest.mark.parametrize("width", [64, 128])
def test_square_experts_are_refused(width, pair, out):
    vision, text = pair(MOE, {"moe_intermediate_size": width}, {"moe_intermediate_size": width})
    with pytest.raises(InputError, match="square"):
        check_pair(vision, text)
    with editing(vision / "config.json") as config:
        del config["text_config"]["moe_intermediate_size"]
    check_pair(vision, text)
    assert_refused(vision, text, out, "square")


@pytest.mark.parametrize("family", ["smolvlm", "qwen2_5_vl", MOE])
@pytest.mark.parametrize(("vision_tied", "text_tied"), [(True, False), (False, True), (True, True)])
def test_head_and_embeddings_each_equal_their_own_interpolation(family, vision_tied, text_tied, pair, out):
    vision, text = pair(family, {"tied": vision_tied}, {"tied": text_tied})
    report = merge(vision, text, out)
    assert_merged(vision, text, out)
    tied, config = vision_tied and text_tied, json.loads((out / "config.json").read_text())
    assert config["tie_word_embeddings"] == config["text_config"]["tie_word_embeddings"] == tied
    assert ("lm_head.weight" in load_file(out / WEIGHTS)) != tied
    assert ("now separate" in report.summary()) == (vision_tied and not text_tied)


@pytest.mark.parametrize("change", [0, 1])
def test_a_head_stored_under_a_tied_config_counts_only_if_it_differs(change, pair, out):
    vision, text = pair(vision={"tied": True}, text={"tied": True})
    with editing(text / WEIGHTS) as weights:
        weights["lm_head.weight"] = weights["model.embed_tokens.weight"].clone()
        weights["lm_head.weight"][-1, -1] += change
    merge(vision, text, out)
    assert assert_merged(vision, text, out).config.tie_word_embeddings == (change == 0)


@pytest.mark.parametrize(
    ("special", "kept"),
    [
        (tiny.CHAT, 4),
        ([*tiny.CHAT, "<a>", "<b>", "<c>", "<d>"], 4),  # as many rows, for other tokens
        (["<a>", "<|image_pad|>", *reversed(tiny.CHAT), *(f"<{n}>" for n in range(9))], 3),
    ],
)
def test_shared_tokens_blend_and_the_others_stay(special, kept, pair, out):
    vision, text = pair(text={"special": tuple(special)})
    report = merge(vision, text, out)
    assert_merged(vision, text, out)
    assert (report.merged_rows, report.kept_rows) == (327 - kept, kept)


def test_padding_blends_only_with_padding(pair, out):
    # Rows 323 to 326 are tokens only in the vision model, 327 and 328 pad both, and 329 only that model.
    vision, text = pair(vision={"vocab_size": 330}, text={"special": tuple(tiny.CHAT), "vocab_size": 329})
    merge(vision, text, out, 1)
    ours, theirs, merged = (load_file(folder / WEIGHTS)["lm_head.weight"] for folder in (vision, text, out))
    assert torch.equal(merged, torch.cat([theirs[:323], ours[323:327], theirs[327:], ours[329:]]))


def test_incompatible_tokenisers_are_refused(pair, out):
    vision, text = pair()
    with editing(text / "tokenizer.json") as tokenizer:
        ids = tokenizer["model"]["vocab"]
        ids["a"], ids["b"] = ids["b"], ids["a"]
    assert_refused(vision, text, out, "incompatible: token 64 is 'a' in the vision model and 'b'")


@pytest.mark.parametrize("form", ["vocab.json", "unigram"])
def test_other_forms_of_tokeniser(form, pair, out):
    vision, text = pair(text={"special": tuple(tiny.CHAT)})
    with editing(text / "tokenizer.json") as tokenizer:
        ids = tokenizer["model"]["vocab"]
        tokenizer["model"]["vocab"] = [[token, 0.0] for token in sorted(ids, key=ids.get)]
    if form == "vocab.json":
        (text / "tokenizer.json").unlink()
        (text / "vocab.json").write_text(json.dumps(ids))
        with editing(text / "tokenizer_config.json") as settings:
            settings["added_tokens_decoder"] = {token["id"]: token for token in tokenizer["added_tokens"]}
    assert merge(vision, text, out).merged_rows == 323


def test_without_a_tokeniser_only_equal_tables_merge(pair, sibling, out):
    vision, text = pair()
    (vision / "tokenizer.json").unlink()
    assert_refused(vision, sibling("qwen3_vl", special=tuple(tiny.CHAT)), out, "vision has no tokenizer.json")
    report = merge(vision, text, out)
    assert report.kept_rows == 0 and "matched by position" in report.summary()


@pytest.mark.parametrize(
    ("vision_dtype", "text_dtype"),
    [(torch.bfloat16, torch.bfloat16), (torch.bfloat16, torch.float32), (torch.float16, torch.bfloat16)],
)
def test_values_are_rounded_once_to_the_vision_dtype(vision_dtype, text_dtype, pair, out):
    vision, text = pair(MOE, text={"dtype": text_dtype})
    cast(vision, vision_dtype)
    merge(vision, text, out, 0.3)
    assert assert_merged(vision, text, out, 0.3).dtype == vision_dtype


@pytest.mark.parametrize("weight", [0, 1])
def test_the_ends_reproduce_a_parent_bit_for_bit(weight, pair, out):
    vision, text = pair("qwen2_5_vl", text={"dtype": torch.bfloat16})
    cast(vision, torch.bfloat16)
    parent = (vision, text)[weight]
    with editing(parent / WEIGHTS) as weights:
        weights["model.norm.weight"][0] = -0.0
    merge(vision, text, out, weight)
    merged = load_file(out / WEIGHTS)
    for name, expected in load_file(parent / WEIGHTS).items():
        assert torch.equal(merged[name].view(torch.int16), expected.view(torch.int16)), name


@pytest.mark.parametrize(
    ("side", "name", "shape", "cause"),
    [
        (0, "model.language_model.norm.weight", None, "only the text model has norm.weight"),
        (0, "model.language_model.extra", [2], "the text model lacks extra"),
        (0, "value_head.weight", [2], "the text model lacks value_head.weight"),
        (0, "lm_head.weight", None, "vision lacks the tensor lm_head.weight"),
        (0, "lm_head.weight", [300, 128], r"lm_head.weight in .*vision.* has shape \[300, 128\]"),
        (1, "model.layers.1.mlp.experts.2.up_proj.weight", None, "lacks layers.1.mlp.experts.2.up_proj"),
        (1, "model.layers.1.mlp.experts.4.up_proj.weight", [32, 128], "only the text model has .*experts.4"),
        (1, "model.layers.1.mlp.experts.0.up_proj.weight", [128, 32], r"\[128, 32\], not \[32, 128\]"),
        (1, "model.layers.1.mlp.experts.down_proj", [4, 128, 16], r"\[4, 16, 128\], not \[4, 32, 128\]"),
        (1, "model.layers.0.self_attn.k_proj.weight", [128, 64], r"k_proj.weight .* not \[64, 128\]"),
    ],
)
def test_an_unmatched_or_misshapen_tensor_is_refused(side, name, shape, cause, pair, out):
    folders = pair(MOE)
    with editing(folders[side] / WEIGHTS) as weights:
        if shape:
            weights[name] = torch.zeros(shape)
        else:
            del weights[name]
    assert_refused(*folders, out, cause)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_type": "llama"}, "needs a text model of type qwen3_moe, not llama"),
        ({"num_attention_heads": 8}, "num_attention_heads is 4 in the vision model and 8 in the text model"),
        ({"num_experts": 8}, "num_experts is 4 in the vision model and 8"),
        ({"quantization_config": {"quant_method": "fp8"}}, "text is quantised"),
    ],
)
def test_the_configs_alone_refuse_a_pair(change, cause, pair):
    vision, text = pair(MOE)
    for folder in vision, text:
        (folder / WEIGHTS).unlink()
    check_pair(vision, text)
    with editing(text / "config.json") as config:
        config.update(change)
    with pytest.raises(InputError, match=cause):
        check_pair(vision, text)


def test_checking_a_pair_does_not_import_torch(pair):
    script = (
        "import sys; from farseek.learning.merge import check_pair; check_pair(*sys.argv[1:]);"
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, *pair()], check=True)


def test_bad_arguments(pair, out):
    vision, text = pair()
    assert_refused(text, vision, out, "swapped")
    assert_refused(text, text, out, "type is qwen3, and must be one of")
    for weight in -0.1, 1.1, float("nan"):
        assert_refused(vision, text, out, "between 0 and 1", text_weight=weight)
    for taken in vision, vision / "config.json":
        with pytest.raises(InputError, match="already exists"):
            merge(vision, text, taken)


def test_broken_checkpoints(pair, out):
    vision, text = pair()
    path = text / WEIGHTS
    whole = path.read_bytes()
    for content in whole[:-1], whole[:100], b"", b"version https://git-lfs.github.com/spec/v1":
        path.write_bytes(content)
        assert_refused(vision, text, out, "text/model.safetensors is truncated")
    save_file({"packed": torch.zeros(2, dtype=torch.int8)}, path)
    assert_refused(vision, text, out, "packed in .* is I8; only unquantised")
    path.rename(text / "pytorch_model.bin")
    assert_refused(vision, text, out, "only safetensors checkpoints")
    path.write_bytes(whole)
    shard(text, load_file(path))
    shutil.copy(text / "part0.safetensors", text / "part1.safetensors")
    assert_refused(vision, text, out, "part1.safetensors lacks")
    (text / "part1.safetensors").unlink()
    assert_refused(vision, text, out, "part1.safetensors is missing")


def test_the_output_appears_only_when_whole(pair, out):
    def fill_the_disk(done, total):
        assert not out.exists()
        if done > total / 2:
            raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(FarseekError, match=r"cannot write .* No space left"):
        merge(*pair(), out, progress=fill_the_disk)
    assert not any(out.parent.iterdir())


def test_progress_report_and_record(pair, out):
    vision, text = pair(MOE)
    out.mkdir(parents=True)
    calls = []
    report = merge(vision, text, out, 0.25, lambda *call: calls.append(call))
    weights = load_file(out / WEIGHTS)
    total = sum(weight.nbytes for weight in weights.values())
    assert calls == sorted(set(calls)) and (calls[0], calls[-1]) == ((0, total), (total, total))
    kept = sum(".visual." in name for name in weights)
    assert (report.merged_tensors, report.kept_tensors) == (len(weights) - kept, kept)
    assert f"0.75 * {vision} + 0.25 * {text}" in report.summary()
    assert read_record(out / "merge.json", 1) == asdict(report)
