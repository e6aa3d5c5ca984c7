"""Code from a user's own package, named in the settings."""

import pkgutil
from typing import Any

from farseek.errors import InputError


def imported(name: str, kind: type = object) -> Any:
    """What `package.module:name` names: a subclass of `kind`, or with no `kind`, anything that can be called."""
    try:
        found = pkgutil.resolve_name(name)
    except ModuleNotFoundError as error:
        raise InputError(f"{name} cannot be imported: {error}. Install its package on every machine.") from error
    except Exception as error:  # whatever its module does wrong
        raise InputError(f"{name} cannot be imported: {error}") from error
    if not callable(found) or (kind is not object and not (isinstance(found, type) and issubclass(found, kind))):
        raise InputError(f"{name} must be a {'function' if kind is object else f'subclass of {kind.__name__}'}")
    if missing := sorted(getattr(found, "__abstractmethods__", ())):
        raise InputError(f"{name} must define {', '.join(missing)}")
    return found
