from contextlib import ExitStack

from processes import background
from runs import metrics


def test_an_adapter_reaches_the_samplers_by_either_way_in_two_jobs_that_start_together(job, tmp_path):
    """Each job forms a group of two learners, and one of them a channel to its sampler as well."""
    command = ["farseek", "train", "grpo", *job.given, "steps=3", "learners=2", "lora.rank=4", "lr=1e-2"]
    with ExitStack() as running:
        commands = {way: [*command, f"broadcast={way}", f"out={tmp_path / way}"] for way in ("true", "false")}
        jobs = [running.enter_context(background(own, tmp_path / f"{way}.log")) for way, own in commands.items()]
        assert [process.wait(400) for process in jobs] == [0, 0]
    for way in commands:
        last = metrics(tmp_path / way)[-1]
        assert last["kl"] > 1e-2 and last["logprob_gap"] < 1e-4
