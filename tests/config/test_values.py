"""A setting's declared type decides how its value is read, in a file and on the command line."""

import pytest

from farseek.config.loading import load_recipe, load_settings, settings_from
from farseek.errors import InputError


def write_config(directory, text, encoding="utf-8"):
    path = directory / "config.yaml"
    path.write_text(text, encoding)
    return str(path)


@pytest.mark.parametrize("text", ["007", "1.10", "1e3", "no", "true", "2027-01-08", "0x10"])
def test_text_settings_keep_their_spelling(tmp_path, text):
    config = f"out: {text}\ntasks:\n- {text}\njudges:\n- model: {text}\nstages:\n  data:\n    name: {text}\n"
    recipe = load_recipe(write_config(tmp_path, config))
    settings = recipe.stages[0].settings
    assert [recipe.out.name, *settings.tasks, settings.judges[0].model, settings.name] == [text] * 4


def test_a_colon_does_not_make_a_number(tmp_path):
    assert load_settings([], write_config(tmp_path, "out: 12:30")).out == "12:30"


def test_numbers_are_decimal(tmp_path):
    settings = load_settings(["steps=010", "batch=08"], write_config(tmp_path, "seed: 010\nlimit: 1_000\nlr: 1e-4"))
    assert (settings.steps, settings.batch, settings.seed, settings.limit, settings.lr) == (10, 8, 10, 1000, 1e-4)


def test_untyped_settings_get_numbers_and_booleans(tmp_path):
    path = write_config(tmp_path, "zero: 3\nsampling: {vllm: {block_size: 016, enforce_eager: yes, a.b: '7'}}")
    settings = load_settings(["tools.budgets={zoom_in: 010}"], path)
    assert (settings.zero, settings.tools.budgets) == (3, {"zoom_in": 10})
    assert settings.sampling.vllm == {"block_size": 16, "enforce_eager": True, "a.b": "7"}


@pytest.mark.parametrize(
    ("key", "text"),
    [("lr", "true"), ("lr", "yes"), ("steps", "on"), ("seed", "1:30"), ("text_weights", "[true]"),
     ("tools.budgets.zoom_in", "true")],
)  # fmt: skip
def test_a_number_setting_refuses_other_values(tmp_path, key, text):
    message = f"setting {key.removesuffix('.zoom_in')}"
    with pytest.raises(InputError, match=message):
        load_settings([f"{key}={text}"])
    with pytest.raises(InputError, match=message):
        load_settings([], write_config(tmp_path, f"{key}: {text}"))


def test_a_python_boolean_is_no_number():
    with pytest.raises(InputError, match="setting lr: it takes a number"):
        settings_from({"lr": True})


def test_dotted_keys_are_nested(tmp_path):
    config = "lora.rank: 16\nlora: {alpha: 4}\nstages.sft.steps: 3\nstages:\n  grpo: {sampling.max_new_tokens: 9}"
    sft, grpo = (stage.settings for stage in load_recipe(write_config(tmp_path, config)).stages)
    assert (sft.lora.rank, sft.lora.alpha, sft.steps, grpo.sampling.max_new_tokens) == (16, 4, 3, 9)


def test_a_key_that_is_both_dotted_and_nested_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"lora\.rank is set twice"):
        load_settings([], write_config(tmp_path, "lora.rank: 16\nlora: {rank: 8}"))


def test_merged_anchors_can_be_overridden_and_reused(tmp_path):
    config = "judge: &a {model: one}\nwriter: &b {<<: *a, model: two}\nlistener: {<<: *b}"
    settings = load_settings([], write_config(tmp_path, config))
    assert (settings.judge.model, settings.writer.model, settings.listener.model) == ("one", "two", "two")


def test_a_utf16_file_is_read(tmp_path):
    assert load_settings([], write_config(tmp_path, "out: été", "utf-16")).out == "été"


@pytest.mark.parametrize("text", ["a: &a [*a]", "? [a]\n: b", "a: !!python/name:len"])
def test_unusable_yaml_is_refused(tmp_path, text):
    with pytest.raises(InputError, match="is not valid YAML"):
        load_settings([], write_config(tmp_path, text))
