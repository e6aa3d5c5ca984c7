"""The queue through which a run's records reach MLflow."""

import itertools
import logging
import math
import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from farseek.errors import without_passwords

RETRY_SECONDS = 5.0
PROGRESS_SECONDS = 5.0
OUTAGE_TIMEOUT_SECONDS = 60.0  # how long the end of a run waits for a store that is down
MAX_ATTEMPTS = 3  # per record while the store is available; the first may have failed just before it recovered

log = logging.getLogger(__name__)


@dataclass(order=True)
class _Record:
    is_trace: bool
    index: int
    kind: str = field(compare=False)
    deliver: Callable[[], object] = field(compare=False)


class Outbox:
    """Delivers records in the background, so that a slow or unavailable store never blocks training.

    Records are delivered in order, except that traces, which are many and slow, wait for all other records.
    """

    def __init__(self, is_outage: Callable[[Exception], bool], get_status: Callable[[Exception], int]) -> None:
        """`get_status` gives an error's HTTP status, by which repeated errors are recognized."""
        self._is_outage = is_outage
        self._get_status = get_status
        self._records: queue.PriorityQueue[_Record] = queue.PriorityQueue()
        self._indexes = itertools.count()
        self._is_unreachable = False
        self._reported_errors: set[tuple[str, type, int]] = set()
        threading.Thread(target=self._deliver_records, name="mlflow", daemon=True).start()

    def send(self, kind: str, deliver: Callable[[], object], is_trace: bool = False) -> None:
        """Queue a call of `deliver`. `kind` names the record in an error message."""
        self._records.put(_Record(is_trace, next(self._indexes), kind, deliver))

    @property
    def backlog(self) -> int:
        return self._records.qsize()

    def flush(self, include_traces: bool = True, timeout: float = math.inf) -> bool:
        """Wait for the records queued so far. Return False after `timeout` seconds, or after a long outage."""
        flushed = threading.Event()
        self.send("the flush marker", flushed.set, is_trace=include_traces)
        started = last_reachable = time.monotonic()
        while not flushed.wait(min(PROGRESS_SECONDS, timeout)):
            now = time.monotonic()
            if not self._is_unreachable:
                last_reachable = now
                log.info("Sending records to MLflow: %s left", f"{self.backlog:,}")
            if now - started >= timeout or now - last_reachable >= OUTAGE_TIMEOUT_SECONDS:
                return False
        return True

    def _deliver_records(self) -> None:
        while True:
            record = self._records.get()
            self._is_unreachable = not self._try_delivery(record)
            if self._is_unreachable:
                self._records.put(record)
                time.sleep(RETRY_SECONDS)

    def _try_delivery(self, record: _Record) -> bool:
        """Return False if the store is unavailable. A record that an available store keeps rejecting is dropped."""
        for attempt in range(1, MAX_ATTEMPTS + 1):
            try:
                record.deliver()
                break
            except Exception as error:
                cause = without_passwords(str(error))[:200]
                if self._is_outage(error):
                    if not self._is_unreachable:
                        log.warning("MLflow is unreachable; the run continues, and its records are queued (%s)", cause)
                    return False
                signature = (record.kind, type(error), self._get_status(error))
                if attempt == MAX_ATTEMPTS and signature not in self._reported_errors:
                    self._reported_errors.add(signature)
                    log.warning("MLflow did not store %s; later records are still sent (%s)", record.kind, cause)
        return True
