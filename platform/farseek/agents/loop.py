"""The one loop that training, synthesis, evaluation and serving all run."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace

from farseek.errors import ContextFull
from farseek.models.sampler import Sampler, Sampling, derive_seed
from farseek.types import Message, Stop, Trajectory, Turn

log = logging.getLogger(__name__)


class Episode(ABC):
    """An agent's rules and state for one task."""

    @abstractmethod
    def opening(self) -> Sequence[Message]: ...

    @abstractmethod
    async def respond(self, turn: Turn) -> Sequence[Message] | Stop:
        """What the model reads next, or why the episode is over."""

    def may_call(self) -> bool:
        return True

    async def context(self, messages: Sequence[Message]) -> Sequence[Message]:
        """What the model is shown of all that has happened."""
        return messages

    async def make_room(self, messages: Sequence[Message]) -> Sequence[Message] | Stop:
        """The context was too long. Shorten it and return any further messages, or give up."""
        return Stop.CONTEXT_FULL


async def run_episode(
    episode: Episode, sampler: Sampler, sampling: Sampling, salvage: Callable[[Trajectory], None] | None = None
) -> Trajectory:
    """If an error or the user ends the episode, `salvage` gets what there is of it."""
    messages = list(episode.opening())
    turns: list[Turn] = []
    try:
        while True:
            context = await episode.context(messages)
            own = replace(sampling, seed=derive_seed(sampling.seed, len(turns)), may_call=episode.may_call())
            try:
                asked = time.time()
                turn = await sampler.sample(context, own)
            except ContextFull as error:
                log.debug("%s", error)
                response = await episode.make_room(messages)
            else:
                shown = () if context == messages else tuple(context)
                turns.append(replace(turn, context=shown, time=(asked, time.time())))
                messages.append(turn.message)
                response = await episode.respond(turn)
            if isinstance(response, Stop):
                return Trajectory(messages, turns, response, sampling.tools)
            messages += response
    except BaseException:
        if salvage:
            salvage(Trajectory(messages, turns, Stop.INTERRUPTED, sampling.tools))
        raise
