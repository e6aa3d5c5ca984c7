import pytest

from farseek import wiring
from farseek.cli import doctor
from farseek.config.loading import settings_from
from farseek.errors import EndpointError
from standins import chat_endpoint, completion, failure

ROLES = ("searcher", "reasoner", "judge", "writer", "solvers", "summariser", "listener")


@pytest.fixture(autouse=True)
def clear_probe_cache():
    """A later server can get the port of an earlier one."""
    getattr(wiring, "_probed_endpoints", set()).clear()


def test_each_endpoint_of_the_roles_is_called_once_in_a_process():
    with chat_endpoint(lambda _: completion("OK"), include_probes=True) as (url, received):
        endpoints = {name: {"model": name, "base_url": url} for name in ("reasoner", "judge", "listener", "a", "b")}
        values = {"reasoner": endpoints["reasoner"], "judge": endpoints["judge"], "listener": endpoints["listener"]}
        settings = settings_from(values | {"judges": [endpoints["a"], endpoints["b"]]})
        wiring.probe_endpoints(settings, ["writer", "solvers", "judge"])
        wiring.probe_endpoints(settings, ["reasoner", "judge"])
    assert [(body["model"], "tools" in body) for body in received] == [("reasoner", True), ("a", False), ("b", False)]


def test_local_and_unset_roles_are_not_probed():
    settings = settings_from({"model": "owner/searcher", "reasoner.model": "owner/reasoner"})
    assert wiring.list_remote_models(settings, ROLES) == []


def test_a_retired_model_is_reported_with_its_section_and_is_probed_again():
    reply = failure(404, "The model `old` has been deprecated", "model_not_found")
    with chat_endpoint(lambda _: reply, include_probes=True) as (url, received):
        settings = settings_from({"judge.model": "old", "judge.base_url": url})
        for _ in range(2):
            with pytest.raises(EndpointError, match=r"`judge`.*old.*deprecated"):
                wiring.probe_endpoints(settings, ROLES)
    assert len(received) == 2


@pytest.mark.parametrize(
    "message",
    [
        "gemma3:4b does not support tools",
        "This model requires that either input content or output modality contain audio.",
    ],
)
def test_a_refusal_that_real_requests_would_not_get_passes_the_probe(message):
    with chat_endpoint(lambda _: failure(400, message), include_probes=True) as (url, received):
        wiring.probe_endpoints(settings_from({"reasoner.model": "m", "reasoner.base_url": url}), ROLES)
    assert len(received) == 1


def test_doctor_accepts_a_model_that_reasons_for_more_than_a_few_tokens():
    def answer(body):
        if body.get("max_tokens", 10**6) < 200:
            return failure(400, "Could not finish the message because max_tokens or model output limit was reached.")
        return completion("OK")

    with chat_endpoint(answer, include_probes=True) as (url, _):
        settings = settings_from({"reasoner.model": "m", "reasoner.base_url": url})
        outputs = [check.run() for check in doctor._checks(settings) if check.name == "reasoner"]
    assert outputs == ["m answers"]
