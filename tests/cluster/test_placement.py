import os
from unittest.mock import Mock

import pytest
import ray

from farseek.cluster.placement import colocates, placed
from farseek.cluster.samplers import Samplers
from farseek.config.loading import settings_from
from farseek.errors import InputError

COUNTS = {"learner": 2, "sampler": 1, "reasoner": 1}


@pytest.mark.parametrize(
    ("values", "gpus", "expected"),
    [({}, 4, False), ({}, 3, True), ({"colocate": True}, 8, True), ({"device": "cuda"}, 0, False)],
)
def test_gpus_are_shared_only_when_there_are_too_few(values, gpus, expected):
    assert colocates(settings_from(values), COUNTS, gpus) == expected


@pytest.mark.parametrize(
    ("values", "gpus", "message"),
    [({}, 1, "need 2 GPUs"), ({"colocate": False}, 3, "need 4 GPUs"), ({"sampling.gpus": 2}, 4, "needs 6")],
)
def test_too_few_gpus_fail_at_once_with_the_arithmetic(values, gpus, message):
    with pytest.raises(InputError, match=message):
        colocates(settings_from(values), COUNTS, gpus)


def test_a_cluster_that_can_never_be_large_enough_is_refused_too():
    assert not colocates(settings_from({"device": "cuda"}), COUNTS, 0, most=4)
    with pytest.raises(InputError, match=r"2 learner\(s\) of 1, 1 sampler\(s\) of 2, .* need 6 GPUs, .* can have 4"):
        colocates(settings_from({"device": "cuda", "sampling.gpus": 2}), COUNTS, 0, most=4)


@pytest.mark.parametrize(
    ("counts", "values", "expected"),
    [
        (COUNTS, {}, 0.85),
        (COUNTS, {"sampling.vllm.gpu_memory_utilization": 0.6}, 0.6),
        ({"sampler": 1}, {}, None),
    ],
)
def test_a_sampler_that_receives_weights_leaves_gpu_memory_for_them(counts, values, expected):
    placement = Mock(settings=settings_from(values), counts=counts, shared=None)
    assert Samplers(placement, "sampler").settings.sampling.vllm.get("gpu_memory_utilization") == expected


def test_ray_gives_each_learner_its_own_gpu_and_hides_all_from_an_actor_that_reserved_none(monkeypatch):
    """Ray schedules GPUs that are only declared just as it does real ones."""

    @ray.remote
    class Probe:
        def gpu(self):
            return ray.get_gpu_ids()[0]

        def get_visible_gpus(self):
            return os.environ.get("CUDA_VISIBLE_DEVICES")

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    ray.init("local", num_gpus=4, include_dashboard=False)
    try:
        for colocate, used in (True, 2), (False, 4):
            with placed(settings_from({"colocate": colocate}), COUNTS) as placement:
                actors = [actor for role in COUNTS for actor in placement.start(Probe, role)]
                gpus = ray.get([actor.gpu.remote() for actor in actors], timeout=120)
                assert ray.get(placement.start_one(Probe).get_visible_gpus.remote(), timeout=120) == ""
            assert gpus[0] != gpus[1] and len(set(gpus)) == used
    finally:
        ray.shutdown()
