"""Reclaiming space: pins say what saved work uses, and all else that has lain idle can go."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

from farseek.assets.store import ID, Store
from farseek.assets.vault import Entry, Vault

PINS = "pins/"


def pin(store: Store, owner: Path, text: str) -> None:
    """Keep every asset that `text` names, on behalf of the file `owner`."""
    if assets := sorted(set(ID.findall(text))):
        record = json.dumps({"owner": str(owner.absolute()), "assets": assets}).encode()
        store.vault.put(f"{PINS}{hashlib.sha256(record).hexdigest()[:32]}.json", record)


def idle_assets(store: Store, before: float, forget_deleted: bool) -> list[Entry]:
    """Files that nothing has used since `before`, and that no pin, crop or link in use needs."""
    entries = list(store.vault.entries())
    idle: list[Entry] = []
    wanted = {found[0] for entry in entries if entry.used >= before and (found := ID.search(entry.name))}
    for entry in entries:
        if entry.name.startswith(PINS) and entry.name.endswith(".json") and (path := store.vault.find(entry.name)):
            record = json.loads(path.read_bytes())
            # A saved file that is gone may only have moved, so its pin stands until the user says otherwise.
            if forget_deleted and entry.used < before and not Path(record["owner"]).exists():
                idle.append(entry)
            else:
                wanted.update(record["assets"])
    wanted |= set(_originals(store, wanted, {entry.name.rpartition("/")[2] for entry in entries}))
    for entry in entries:
        found = ID.search(entry.name)
        # What a link was bound to is never forgotten, so that its id cannot come to name other bytes.
        if found and found[0] not in wanted and not entry.name.endswith(".bound"):
            idle.append(entry)
    return idle


def idle_files(folder: Path, before: float) -> list[Entry]:
    return [entry for entry in Vault(folder).entries() if entry.used < before]


def _originals(store: Store, assets: Iterable[str], names: set[str]) -> list[str]:
    derived = ((asset, suffix) for asset in assets for suffix in (".crop", ".bound") if asset + suffix in names)
    return [store.record(asset, suffix)["original"] for asset, suffix in derived]
