"""One small request that shows whether an endpoint serves a model to this process's key.

A list of models would not do: it says nothing about credit, or about the key's permissions.
"""

import asyncio

from farseek.errors import EndpointError, NoFunctionCalling
from farseek.models.endpoint import EndpointSampler
from farseek.models.sampler import Sampling
from farseek.retrying import RateLimitBackoff
from farseek.types import Message

PROBE_MESSAGE = Message("user", ("Say OK.",))
PROBE_TOOL = {"name": "wait", "description": "Do nothing.", "parameters": {"type": "object", "properties": {}}}
PROBE_TIMEOUT = 180  # seconds
PROBE_RATE_LIMIT_TIMEOUT = 120  # seconds; it outlasts a limit by the minute, and ends in time to report the 429
# OpenAI's audio models reject a text-only request, after they have accepted its key and its model name.
AUDIO_REQUIRED = "input content or output modality contain audio"


async def send_probe(sampler: EndpointSampler, max_new_tokens: int, with_tools: bool) -> None:
    """Raise EndpointError unless the endpoint answers. Closes `sampler`.

    `max_new_tokens` is the limit of the role's real requests, or 0 for none. A smaller one could be used up by
    reasoning, which OpenAI reports as an error.
    """
    sampling = Sampling(max_new_tokens, None, tools=(PROBE_TOOL,) if with_tools else ())
    sampler.backoff = RateLimitBackoff(PROBE_RATE_LIMIT_TIMEOUT)
    try:
        async with sampler.client, asyncio.timeout(PROBE_TIMEOUT):
            await sampler.sample([PROBE_MESSAGE], sampling)
    except TimeoutError:
        host = sampler.client.base_url.host
        raise EndpointError(f"{sampler.model} at {host} gave no reply within {PROBE_TIMEOUT} s") from None
    except NoFunctionCalling:
        return  # the reasoner falls back to tools as text
    except EndpointError as error:
        if AUDIO_REQUIRED not in str(error):
            raise
