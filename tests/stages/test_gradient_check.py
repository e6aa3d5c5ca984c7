"""GRPO without a gradient."""

from unittest.mock import Mock

import pytest

from farseek.config.loading import settings_from
from farseek.errors import FarseekError
from farseek.files import write_record
from farseek.stages import resuming
from farseek.stages.gradient_check import check_gradient, explain_zero_advantages
from farseek.stages.job import Job


def build_metrics(stop="malformed", reward=0.0, nonzero_advantages=0):
    stream = {"reward/out_of_loop": reward, "nonzero_advantages/out_of_loop": nonzero_advantages}
    return {"stop/answered": 0.25, f"stop/{stop}": 0.75, "grad_norm": 3e-7, **stream}  # the KL term's rounding error


@pytest.fixture
def job(tmp_path):
    return Job("grpo", settings_from({}), tmp_path, Mock(), Mock(), {})


def run_steps(job, steps, step_count, steps_with_gradient=()):
    for step in steps:
        job.record(build_metrics(nonzero_advantages=int(step in steps_with_gradient)), step)
        check_gradient(job, step, step_count)


def resume_after(job, step):
    write_record(job.folder / f"checkpoints/step-{step:07}/checkpoint.json", resuming.VERSION, {"steps": step})
    assert resuming.restore(job.folder, Mock(), None) == step


def test_warnings_start_at_the_first_step_and_end_with_the_first_gradient(job, caplog):
    run_steps(job, range(1, 21), 20, steps_with_gradient=[6])
    assert [record.args[1] for record in caplog.records] == [1, 2, 4]
    assert "Every reward was 0. Stop reasons: malformed 75%, answered 25%." in caplog.messages[0]


def test_a_resumed_run_without_a_gradient_fails_and_drops_its_checkpoints(job):
    run_steps(job, [1, 2, 3], 5, steps_with_gradient=[3])
    resume_after(job, 2)  # the update of step 3 was never saved
    with pytest.raises(FarseekError, match=r"no gradient in any of its 5 steps.*malformed 75%.*train sft"):
        run_steps(job, [3, 4, 5], 5)
    assert resuming.latest(job.folder) is None


def test_a_gradient_before_the_resume_counts(job, caplog):
    run_steps(job, [1, 2], 5, steps_with_gradient=[1])
    resume_after(job, 2)
    run_steps(job, [3, 4, 5], 5)
    assert not caplog.records


def test_a_run_whose_earlier_metrics_are_missing_keeps_its_model(job, caplog):
    resume_after(job, 2)
    run_steps(job, [3], 3)
    assert "no gradient" in caplog.text and resuming.latest(job.folder)


@pytest.mark.parametrize(
    ("metrics", "values", "expected"),
    [
        (build_metrics("truncated"), {}, "Raise sampling.max_new_tokens"),
        (build_metrics("truncated"), {"agent": "reasoner"}, "Raise reasoner.max_new_tokens"),
        (build_metrics("out_of_turns"), {}, "Raise searcher.max_turns"),
        (build_metrics("context_full"), {}, "Raise sampling.context"),
        (build_metrics("answered"), {}, "gates.require_crop=false"),
        (build_metrics("answered", 0.2), {}, "(mean 0.20). Stop reasons: answered 75%. Lower gates.min_coverage"),
        (build_metrics("answered"), {"agent": "reasoner"}, "judge.model"),
        (build_metrics("answered", 1), {"reward": "mine:constant"}, "mine:constant"),
        ({"reasoner/failures": 4}, {}, "No episode was rewarded"),
    ],
)
def test_the_remedy_fits_the_cause(metrics, values, expected):
    assert expected in explain_zero_advantages([metrics], settings_from({}).model_copy(update=values))
