"""One parent of a merge, with its language tensors under names that all families share."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from farseek.errors import InputError
from farseek.learning.merge.storage import Stored, list_tensors, read_json
from farseek.models.adapters import resolve_model_directory
from farseek.models.hub import model_config

EMBEDDINGS = "embed_tokens.weight"
HEAD = "lm_head.weight"
TIE = "tie_word_embeddings"
# Whatever is not known to be vision counts as language, so a strange tensor is refused and never skipped.
VISION_PREFIX = re.compile(r"(model\.)?(visual|vision_model|connector)\.")
LANGUAGE_PREFIX = re.compile(r"^model\.(text_model\.|language_model\.)?")


@dataclass(frozen=True)
class Tokens:
    """A tokeniser's tokens by id."""

    ordinary: dict[int, str]
    added: dict[int, str]


@dataclass(frozen=True)
class Parent:
    name: str
    folder: Path
    config: dict[str, Any]
    vision: dict[str, Stored]
    language: dict[str, Stored]  # by shared name; a tied head is the embeddings again
    stored_names: dict[str, str]  # shared name to the checkpoint's own
    tokens: Tokens | None

    @classmethod
    def open(cls, name: str | Path) -> Self:
        folder = resolve_model_directory(name)
        config, tensors = model_config(folder), list_tensors(folder)
        vision = {key: tensor for key, tensor in tensors.items() if VISION_PREFIX.match(key)}
        names = {LANGUAGE_PREFIX.sub("", key): key for key in tensors if key not in vision}
        language = {shared: tensors[key] for shared, key in names.items()}
        if any(tie_flags(config)) and EMBEDDINGS in language:
            # Some tied checkpoints store a copy as the head. One that differs is what loaders use.
            head = language.get(HEAD)
            if head is None or head.equals(language[EMBEDDINGS]):
                language[HEAD] = language[EMBEDDINGS]
        for table in EMBEDDINGS, HEAD:
            if table not in language:
                raise InputError(f"{name} lacks the tensor {table}")
        return cls(str(name), folder, config, vision, language, {HEAD: HEAD} | names, _tokens(folder))

    @property
    def tied(self) -> bool:
        return self.language[HEAD] is self.language[EMBEDDINGS]


def tie_flags(config: dict[str, Any]) -> set[bool]:
    """What a config says about tying. It has two places to say it, and loaders differ on which counts."""
    outer = bool(config.get(TIE))
    return {outer, bool((config.get("text_config") or {}).get(TIE, outer))}


def _tokens(folder: Path) -> Tokens | None:
    fast, slow, settings = (
        read_json(path) if (path := folder / name).is_file() else {}
        for name in ("tokenizer.json", "vocab.json", "tokenizer_config.json")
    )
    vocabulary = fast.get("model", {}).get("vocab") or slow
    if not vocabulary:
        return None
    if isinstance(vocabulary, list):  # a unigram model lists tokens and scores
        vocabulary = {token: row for row, (token, _) in enumerate(vocabulary)}
    added = {int(row): token["content"] for row, token in settings.get("added_tokens_decoder", {}).items()}
    added |= {token["id"]: token["content"] for token in fast.get("added_tokens", [])}
    return Tokens({row: token for token, row in vocabulary.items() if row not in added}, added)
