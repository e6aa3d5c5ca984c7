"""Weights from a learner straight to its samplers: NCCL between GPUs, and gloo between CPUs."""

import json
import os
import socket
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed

from farseek.errors import Stranded

Address = tuple[str, int]

PATIENCE = timedelta(hours=2)  # another rank's machine may still be starting, or downloading the model


def meet(address: Address, rank: int, size: int, listener: socket.socket | None) -> Any:
    """The store that a group forms around. Rank 0 brings the socket that is bound to `address`."""
    if address[0] == "127.0.0.1":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", socket.if_nameindex()[0][1])
    descriptor = listener.detach() if listener else None
    return distributed.TCPStore(*address, size, rank == 0, PATIENCE, master_listen_fd=descriptor)


class Channel:
    """Rank 0 sends. It stands apart from torch's default group, which DeepSpeed or vLLM owns on each side."""

    def __init__(self, store: Any, rank: int, size: int, device: torch.device) -> None:
        kind: Any = distributed.ProcessGroupNCCL if device.type == "cuda" else distributed.ProcessGroupGloo
        self.store, self.group, self.device = store, kind(store, rank, size), device

    def send(self, buckets: Iterable[dict[str, Tensor]]) -> None:
        for bucket in buckets:
            self._send_layout([[name, str(weight.dtype), list(weight.shape)] for name, weight in bucket.items()])
            for weight in bucket.values():
                self._share(weight.to(self.device).contiguous())
        self._send_layout([])

    def receive(self) -> Iterator[tuple[str, Tensor]]:
        """Only one weight is held at a time."""
        while layout := self._receive_layout():
            for name, dtype, shape in layout:
                yield name, self._receive(shape, getattr(torch, dtype.removeprefix("torch.")))

    def close(self) -> None:
        """Without waiting for the others, one of whom has died."""
        self.group.abort()

    def _send_layout(self, layout: object) -> None:
        content = torch.frombuffer(bytearray(json.dumps(layout).encode()), dtype=torch.uint8)
        self._share(torch.tensor([len(content)], device=self.device))
        self._share(content.to(self.device))

    def _receive_layout(self) -> Any:
        length = int(self._receive([1], torch.int64))
        return json.loads(self._receive([length], torch.uint8).cpu().numpy().tobytes())

    def _receive(self, shape: list[int], dtype: torch.dtype) -> Tensor:
        return self._share(torch.empty(shape, dtype=dtype, device=self.device))

    def _share(self, tensor: Tensor) -> Tensor:
        try:
            self.group.broadcast(tensor, 0).wait()
        except RuntimeError as error:
            raise Stranded(f"sending the weights failed; the same command resumes the run. {error}") from error
        return tensor
