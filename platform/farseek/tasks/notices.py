"""What a reader ignored or changed in a source, so that nothing is dropped silently."""

from collections import Counter, defaultdict

MAX_EXAMPLES = 3


class Notices:
    """Counts occurrences by message, and keeps the first few locations of each."""

    def __init__(self) -> None:
        self._ignored_columns: dict[str, None] = {}  # an ordered set
        self._counts: Counter[str] = Counter()
        self._examples: defaultdict[str, list[str]] = defaultdict(list)

    def ignore_column(self, name: str) -> None:
        self._ignored_columns[name] = None

    def add(self, message: str, location: str) -> None:
        self._counts[message] += 1
        if len(self._examples[message]) < MAX_EXAMPLES:
            self._examples[message].append(location)

    def format_lines(self) -> list[str]:
        lines = []
        if self._ignored_columns:
            lines.append(f"ignored columns: {', '.join(map(repr, self._ignored_columns))}")
        for message, count in self._counts.items():
            examples = "; ".join(self._examples[message])
            remainder = f"; and {count - MAX_EXAMPLES:,} more" if count > MAX_EXAMPLES else ""
            lines.append(f"{message}: {examples}{remainder}")
        return lines
