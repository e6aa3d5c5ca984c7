"""Hashes of explicit data, which survive renamed classes and new Python versions."""

import hashlib
import json


def stable_key(data: object) -> str:
    """Return the SHA-256 hex digest of `data` as canonical JSON.

    Key order is ignored, and a tuple equals a list. Any value that JSON cannot represent raises TypeError.
    """
    canonical = json.dumps(data, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()
