"""The actor that runs episodes, for training and for evaluation."""

import functools
import pickle
from typing import Any


class Runner:
    """It holds nothing but what it is built from, so a restart loses only the episodes under way."""

    def __init__(self, build: bytes) -> None:
        # At the first call, since Ray would report an error here as the actor's death.
        self.built = functools.cache(pickle.loads(build))

    async def call(self, method: str, *arguments: Any) -> Any:
        return await getattr(self.built(), method)(*arguments)
