"""The evidence for an answer."""

import re
from collections.abc import Sequence
from dataclasses import replace

from farseek.types import Evidence


def evidence_for(reply: str, gathered: Sequence[Evidence]) -> list[Evidence]:
    """What the reply cites, then all else that was opened. A source that no tool gave is never evidence."""
    marked = [replace(evidence, cited=_cites(reply, evidence)) for evidence in dict.fromkeys(gathered)]
    opened = {name for evidence in marked if evidence.opened for name in (evidence.source, evidence.asset) if name}
    kept = [e for e in marked if e.opened or (e.cited and not opened & {e.source, e.asset})]
    return sorted(kept, key=lambda evidence: not evidence.cited)


def _cites(reply: str, evidence: Evidence) -> bool:
    """An address that is only the start of a longer one is not cited."""
    names = filter(None, (evidence.source, evidence.crop or evidence.asset))
    return any(
        name in reply and re.search(re.escape(name) + r"(?![\w/%=&-]|[.?,:;(+~]\w)", reply, re.ASCII) for name in names
    )
