"""Errors whose message is all that a user needs: the command line prints them without a traceback."""

import re


def without_passwords(text: str) -> str:
    """A library's message may quote a URL with `user:password@`."""
    return re.sub(r"//[^/\s]*@", "//", text)


class FarseekError(Exception):
    """The work cannot go on, for the reason given."""


class InputError(FarseekError):
    """A setting, file or request is wrong. The message names it."""


class TooLarge(InputError):
    """An input is past a stated limit."""


class ContextFull(FarseekError):
    """A prompt leaves the model no room to reply."""


class ModelError(FarseekError):
    """A model that a tool needs does not load. No call of the tool, and no file that it reads, is to blame."""


class SourceError(FarseekError):
    """A page or a search could not be had."""


class SearchDown(SourceError):
    """No source could run a search, or the service that reads pages fails whatever the page."""


class RequestRefused(SourceError):
    """A service that works does not accept this request. Another query or image may succeed."""


class EndpointError(FarseekError):
    """A remote model still fails after retries."""


class ActorDied(FarseekError):
    """A process of the run has ended, and with it the call that it was serving."""


class Stranded(FarseekError):
    """A process died in a collective call, and the others may never leave it."""


class OutOfCalls(FarseekError):
    """A pipeline has made as many model calls as it may."""


class NoFunctionCalling(EndpointError):
    """An endpoint refuses requests that list tools."""
