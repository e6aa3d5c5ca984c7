"""What a pipeline is: a plan of independent items, and the making of tasks from each."""

import asyncio
import functools
import json
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from farseek.agents.reasoner import Reasoner
from farseek.assets.store import Store
from farseek.config.settings import Settings
from farseek.errors import ContextFull, EndpointError, FarseekError, InputError, OutOfCalls, SourceError
from farseek.evaluation.judge import Judges
from farseek.files import read_record, write_record
from farseek.models.sampler import Sampler, derive_seed
from farseek.sources.source import Source
from farseek.synthesis import migration
from farseek.tasks.splits import SPLITS_FILE, Split, Splitter, select_by_key
from farseek.tools.kit import Kit
from farseek.types import Task
from farseek.utils.hashing import stable_key

KEY_SCHEME_FILE = "keys.json"
KEY_SCHEME_VERSION = 1
KEY_LENGTH = 16  # hex digits of an item key

BAD_INPUT, MODEL_FAILED, CALL_CAP, FAULT = "bad input", "model failed", "call cap", "fault"
RETRIED = (BAD_INPUT, MODEL_FAILED, CALL_CAP, FAULT)  # no verdict on the row, so the next run tries it again

# Surrounds native code, so that a file that kills its process can be told from the others in flight.
MARK = ContextVar[Callable[[], AbstractContextManager[object]]]("mark", default=nullcontext)
_computing = ThreadPoolExecutor(1)


class Dropped(Exception):
    """A filter's verdict on one row."""

    def __init__(self, name: str, why: str) -> None:
        self.name, self.why = name, why


class Drop(NamedTuple):
    source: str
    filter: str
    why: str


@dataclass(frozen=True)
class Item[T]:
    source: str  # the file, page or task, for messages
    side: Split
    order: T  # what `Pipeline.make` works from
    key: str  # names the item in `done/`, in task ids and in seeds
    fingerprint: str = ""  # of all inputs that its result depends on or names; a result with another is redone
    dependencies: tuple[str, ...] = ()  # inputs drawn at random; the result holds while they are still available


@dataclass
class Made:
    """What came of one item."""

    source: str
    key: str = ""
    tasks: list[Task] = field(default_factory=list)
    drops: list[Drop] = field(default_factory=list)
    lines: dict[str, list[str]] = field(default_factory=dict)  # the text in each image
    fingerprint: str = ""  # this and `dependencies` are the item's
    dependencies: list[str] = field(default_factory=list)
    is_verified: bool = True  # False for a result of farseek 0.1.0 whose inputs may have changed unnoticed

    def keep(self, task: Task, /, **provenance: Any) -> None:
        record = json.dumps({name: value for name, value in provenance.items() if value is not None})
        self.tasks.append(replace(task, id=f"{self.key}-{len(self.tasks) + 1}", provenance=record))

    def drop(self, name: str, why: str, source: str | None = None) -> None:
        self.drops.append(Drop(source or self.source, name, " ".join(why.split())[:400]))

    @contextmanager
    def row(self, source: str | None = None) -> Iterator[None]:
        """Whatever goes wrong in this block costs one row."""
        try:
            yield
        except Dropped as verdict:
            self.drop(verdict.name, verdict.why, source)
        except OutOfCalls as error:
            self.drop(CALL_CAP, str(error), source)
        except ContextFull as error:
            self.drop("too long", str(error), source)
        except (EndpointError, SourceError) as error:
            self.drop(MODEL_FAILED, str(error), source)
        except InputError as error:
            self.drop(BAD_INPUT, str(error), source)
        except FarseekError, OSError:  # a model that does not load or a full disk would cost every row
            raise
        except Exception as error:  # decoders and detectors fail in their own ways
            self.drop(FAULT, repr(error), source)


@dataclass(frozen=True)
class Workshop:
    """What a pipeline works with. Each call of a model here is counted, and kept for a later run."""

    settings: Settings
    folder: Path
    store: Store
    kit: Kit = field(default_factory=Kit)
    writer: Sampler | None = None
    reasoner: Reasoner | None = None  # with every tool
    solvers: Sequence[Reasoner] = ()  # with none
    judges: Judges = ()
    listener: Sampler | None = None
    news: Source | None = None
    names: Mapping[str, Any] = field(default_factory=dict)  # of the models, by role

    @property
    def checker(self) -> Reasoner:
        """The writer, answering with no tools."""
        assert self.writer
        return unaided(self.writer, self.names["writer"], self.settings, self.store)


def unaided(sampler: Sampler, model: str | None, settings: Settings, store: Store) -> Reasoner:
    own = {"model": model, "max_turns": 2, "system_prompt": None, "memory": "ids"}
    return Reasoner(sampler, store, settings.reasoner.model_copy(update=own), Kit().with_only([]))


class Pipeline[T](ABC):
    reads: str  # the setting that names its input
    needs: str | None = None  # the model that it cannot do without: `writer` or `reasoner`
    searches = False  # it opens the library or the web
    roles: tuple[str, ...] = ("writer", "solvers", "judge")  # of the models that it may call
    release_key_covers_inputs = False  # an item key of farseek 0.1.0 proves that the item's inputs are unchanged

    def __init__(self, shop: Workshop) -> None:
        self.shop, self.settings, self.store = shop, shop.settings, shop.store
        self.available_dependencies: set[str] = set()  # filled by `plan`

    @abstractmethod
    def plan(self, splitter: Splitter, unusable: Made) -> list[Item[T]]:
        """Runs once, and calls no model. Inputs that give no item are dropped in `unusable`."""

    @abstractmethod
    async def make(self, item: Item[T], made: Made) -> None: ...

    def finish(self, made: Sequence[Made]) -> None:
        """Add what needs all of one side's results."""
        return

    def may_call_models(self, item: Item[T]) -> bool:
        return True

    def check_release_result(self, item: Item[T], made: Made) -> bool:
        """Return False if today's inputs contradict a result of farseek 0.1.0, which stored no fingerprint."""
        return True

    @functools.cached_property
    def uses_release_keys(self) -> bool:
        """True in a directory that farseek 0.1.0 started: its stored calls and task ids follow from the old keys."""
        directory = self.shop.folder
        if (directory / KEY_SCHEME_FILE).exists():
            return bool(read_record(directory / KEY_SCHEME_FILE, KEY_SCHEME_VERSION)["uses_release_keys"])
        return (directory / SPLITS_FILE).exists() or any(directory.glob("calls/*/*.json"))

    def save_key_scheme(self) -> None:
        record = {"uses_release_keys": self.uses_release_keys}
        write_record(self.shop.folder / KEY_SCHEME_FILE, KEY_SCHEME_VERSION, record)

    def create_item(
        self, source: str, split: Split, order: T, *, content: object, names: object, release_text: str
    ) -> Item[T]:
        """`content` identifies the item, and `names` holds the paths and ids that its tasks quote. Both are JSON."""
        if self.uses_release_keys:
            key = migration.get_release_item_key(release_text)
        else:
            key = stable_key(content)[:KEY_LENGTH]
        return Item(source, split, order, key, stable_key([content, names]))

    def apply_limit[I](
        self, inputs: Sequence[I], hash_inputs: Callable[[Sequence[I]], list[str]], format_release: Callable[[I], str]
    ) -> list[I]:
        """Return `limit` of the inputs, selected by their content hashes."""
        limit, seed = self.settings.limit, self.settings.seed
        if limit is None:
            return list(inputs)
        if self.uses_release_keys:
            return migration.select_release_subset(inputs, limit, seed, format_release)
        return select_by_key(inputs, hash_inputs(inputs), limit, seed)

    def rng(self, *about: int | str) -> random.Random:
        return random.Random(derive_seed(self.settings.seed, *about))

    def create_rng(self, content: object, release_texts: Sequence[str]) -> random.Random:
        """Like `rng`, for JSON `content` that farseek 0.1.0 spelled as `release_texts`."""
        if self.uses_release_keys:
            return random.Random(migration.derive_release_seed(self.settings.seed, release_texts))
        return self.rng(stable_key(content))


async def compute[T](work: Callable[..., T], *arguments: Any) -> T:
    """Work on pixels runs one piece at a time in a process, so that memory does not grow with `concurrency`."""
    mark = MARK.get()

    def marked() -> T:
        with mark():
            return work(*arguments)

    return await asyncio.wrap_future(_computing.submit(marked))
