"""Keeps a gRPC server of this process to this machine, although it listens on every interface.

Reverb's address is fixed in its C++, but its sockets are among this process's own descriptors.
"""

import contextlib
import ctypes
import ipaddress
import os
import socket
import struct
from collections.abc import Iterator

import psutil

_SO_ATTACH_FILTER = 26
_SO_ATTACH_REUSEPORT_CBPF = 51
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_INTERFACE_INDEX = 0xFFFFF008
"""Where a BPF program finds the interface that a packet came in on."""

_Program = list[tuple[int, int, int, int]]
_ZERO: _Program = [(_RETURN, 0, 0, 0)]
"""As a filter, it drops every packet. As the choice among a port's sockets, it picks the first."""


@contextlib.contextmanager
def private_port(port: int = 0) -> Iterator[int]:
    """`port` or a free one, for a server that the block starts. Only loopback will reach that.

    A server may hold data from the moment that it listens. So until the block ends, another
    socket on the same port takes all that arrives, and drops it.
    """
    both = socket.has_dualstack_ipv6() and _has_ipv6_loopback()  # gRPC decides likewise.
    with socket.socket(socket.AF_INET6 if both else socket.AF_INET) as shield:
        if both:
            shield.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        shield.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        _attach(shield, _SO_ATTACH_FILTER, _ZERO)
        shield.bind(("", port))
        shield.listen()
        _attach(shield, _SO_ATTACH_REUSEPORT_CBPF, _ZERO)
        port = shield.getsockname()[1]
        yield port
        sockets = psutil.Process().net_connections("tcp")
        listeners = {s.fd for s in sockets if s.status == "LISTEN" and s.laddr.port == port}
        if listeners <= {shield.fileno()}:
            raise OSError(f"The server's socket on port {port} cannot be found, and so not closed.")
        for descriptor in listeners - {shield.fileno()}:
            _confine(descriptor)


def bypass_proxy(host: str) -> None:
    """gRPC would send even a call to localhost to `http_proxy`. This reaches gRPC alone."""
    if any(os.environ.get(f"{scheme}_proxy") for scheme in ("grpc", "https", "http")):
        listed = os.environ.get("no_grpc_proxy", os.environ.get("no_proxy", ""))  # noqa: SIM112
        hosts = dict.fromkeys([*filter(None, listed.split(",")), host])
        os.environ["no_grpc_proxy"] = ",".join(hosts)  # noqa: SIM112


def host_of(address: str) -> str:
    return address.rpartition(":")[0].strip("[]")


def is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _confine(descriptor: int) -> None:
    with socket.socket(fileno=os.dup(descriptor)) as listener:
        try:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
        except PermissionError:  # Before Linux 5.7, that takes privileges.
            program = [
                (_LOAD, 0, 0, _INTERFACE_INDEX),
                (_JUMP_IF_EQUAL, 0, 1, socket.if_nametoindex("lo")),
                (_RETURN, 0, 0, 2**32 - 1),
                *_ZERO,
            ]
            _attach(listener, _SO_ATTACH_FILTER, program)


def _attach(target: socket.socket, option: int, program: _Program) -> None:
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    pointer = struct.pack("HP", len(program), ctypes.addressof(code))
    target.setsockopt(socket.SOL_SOCKET, option, pointer)


def _has_ipv6_loopback() -> bool:
    with contextlib.suppress(OSError), socket.socket(socket.AF_INET6) as probe:
        probe.bind(("::1", 0))
        return True
    return False
