"""Each setting affects the stages that it should, and none is left unclassified."""

import itertools

import pytest

from farseek.config import fingerprint
from farseek.config.fingerprint import GROUPS, matches_any, select_groups, select_settings
from farseek.config.loading import STAGE_KINDS, fields, settings_from

EXCLUDED = (*fingerprint.INPUT_KEYS, *fingerprint.ITEM_COUNT_KEYS, *fingerprint.OPERATIONAL_KEYS)
VARIANTS = [
    settings_from(values)
    for values in (
        {"agent": "searcher", "reasoner.model": "m", "teach_reasoner": True, "tasks": "t"},
        {"agent": "reasoner"},
    )
]


def test_every_key_affects_a_stage_or_is_declared_not_to():
    selected = {key for kind in STAGE_KINDS for settings in VARIANTS for key in select_settings(kind, settings)}
    unclassified = [key for key in fields() if key not in selected and not matches_any(key, EXCLUDED)]
    assert not unclassified, "add these keys to GROUPS or OPERATIONAL_KEYS in config/fingerprint.py"


def test_every_pattern_matches_a_key_and_every_group_is_used():
    for pattern in itertools.chain(EXCLUDED, *GROUPS.values()):
        assert any(matches_any(key, [pattern]) for key in fields()), pattern
    used = {group for kind in STAGE_KINDS for settings in VARIANTS for group in select_groups(kind, settings)}
    assert used == GROUPS.keys()


@pytest.mark.parametrize(
    ("kind", "context", "change", "has_effect"),
    [
        ("sft", {}, {"searcher.tiles": 4}, True),  # it is stored with the model
        ("sft", {}, {"reasoner.max_turns": 2}, False),
        ("sft", {"teach_reasoner": True}, {"reasoner.max_turns": 2}, True),
        ("sft", {"steps": 5}, {"epochs": 2}, False),
        ("sft", {}, {"epochs": 2}, True),
        ("sft", {}, {"kl": 0}, False),
        ("grpo", {}, {"judge.model": "j"}, False),
        ("grpo", {"reasoner.model": "m"}, {"judge.model": "j"}, True),
        ("grpo", {"reasoner.model": "m", "in_loop_share": 0}, {"judge.model": "j"}, False),
        ("grpo", {"agent": "reasoner"}, {"gates.iou_floor": 0}, False),
        ("grpo", {}, {"learners": 4, "zero": 3, "sampling.vllm": {"seed": 1}}, False),
        ("eval", {"eval.scores": "boxes"}, {"reasoner.keep": 1}, False),
        ("eval", {"eval.scores": "answers"}, {"reasoner.keep": 1}, True),
        ("eval", {"eval.scores": "answers", "library": "l"}, {"web.upload_images": True}, False),
        ("eval", {"eval.scores": "answers", "library": "l"}, {"web.record": "r"}, True),  # it enables the web
        ("eval", {"judges": [{"model": "j"}]}, {"judges": [{"model": "j", "base_url": "http://h"}]}, False),
        ("eval", {"judges": [{"model": "j"}]}, {"judges": [{"model": "j", "effort": "low"}]}, True),
        ("collage", {}, {"regions.labels": 1}, False),
        ("regions", {}, {"searcher.tiles": 4}, True),
        ("data", {"tasks": "t"}, {"posters.train": 1}, False),
        ("register", {}, {"seed": 1}, False),
    ],
)
def test_a_change_affects_only_a_stage_that_reads_it(kind, context, change, has_effect):
    before = select_settings(kind, settings_from(context))
    after = select_settings(kind, settings_from(context | change))
    assert bool(fingerprint.find_changed_keys(before, after)) == has_effect
