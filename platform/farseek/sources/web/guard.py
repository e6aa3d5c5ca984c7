"""Which addresses a model's call may reach: public ones, and the hosts that the user lists."""

import asyncio
import ipaddress
import socket
from collections.abc import Sequence

import httpx2

from farseek.errors import SourceError

_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_UNICAST = ipaddress.ip_network("2000::/3")


class Unreachable(SourceError):
    """A host's name does not resolve."""


def parsed(address: str) -> httpx2.URL:
    try:
        url = httpx2.URL(address)
        if url.scheme in ("http", "https") and url.host and not url.userinfo and 0 < port_of(url) < 65536:
            return url
    except httpx2.InvalidURL, ValueError:
        pass
    raise SourceError("only http and https addresses, with no password, can be opened")


def port_of(url: httpx2.URL) -> int:
    return url.port if url.port is not None else 443 if url.scheme == "https" else 80


def is_listed(url: httpx2.URL, hosts: Sequence[str]) -> bool:
    host = f"[{url.host}]" if ":" in url.host else url.host
    return bool({url.host, host, f"{host}:{port_of(url)}"} & {listed.lower() for listed in hosts})


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):  # several kinds carry an IPv4 address inside
        inner = ip.ipv4_mapped or ip.sixtofour or (ipaddress.IPv4Address(int(ip) % 2**32) if ip in _NAT64 else None)
        return is_public(str(inner)) if inner else ip in _UNICAST and ip.is_global
    return ip.is_global and not ip.is_multicast


def check(url: httpx2.URL, addresses: Sequence[str], hosts: Sequence[str]) -> None:
    if not is_listed(url, hosts) and not all(map(is_public, addresses)):
        raise SourceError(f"{url.host} is a private address, and is not listed in web.hosts")


async def permitted(url: httpx2.URL, hosts: Sequence[str]) -> list[str]:
    """The host's addresses. Connect to these, so that a second look-up cannot give others."""
    try:
        found = await asyncio.get_running_loop().getaddrinfo(url.raw_host, port_of(url), type=socket.SOCK_STREAM)
    except OSError as error:
        raise Unreachable(f"{url.host} was not found: {error.strerror}") from None
    addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
    check(url, addresses, hosts)
    return addresses
