"""Lines of progress, at a pace that a person can read."""

import math
import time

QUIET_SECONDS = 5


class Pace:
    def __init__(self) -> None:
        self._shown = -math.inf

    def is_due(self) -> bool:
        """True at first, and then once in each quiet spell."""
        if due := time.monotonic() - self._shown > QUIET_SECONDS:
            self._shown = time.monotonic()
        return due
