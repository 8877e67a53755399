"""Agents over ssh by paramiko, for a machine with no ssh client."""

from __future__ import annotations

import contextlib
import logging
import os
import queue
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from dataclasses import field
from typing import Any

import paramiko  # type: ignore[import-untyped]

from padbpy.config.settings import Settings
from padbpy.launch import progress, ssh_config
from padbpy.launch.link import Inbox, Link, allow_many_descriptors, ending, last_words
from padbpy.launch.request import Request
from padbpy.launch.ssh_config import Config, Target
from padbpy.lazy import dataclass
from padbpy.protocol import framing

logging.getLogger("paramiko").addHandler(logging.NullHandler())  # or it prints tracebacks
_log = logging.getLogger(__name__)

_REFUSALS = {
    "unknown": "the host key of {} is in no known_hosts file",
    "changed": "the host key of {} differs from the one in known_hosts",
    "revoked": "the host key of {} is revoked",
    "certified": "{} is known only by a certificate authority, which paramiko cannot check",
}


class _Logins:
    """Connects as ssh would. Raises OSError, or paramiko's errors, with a reason fit to show."""

    def __init__(self, seconds: float) -> None:
        self._config = Config()
        self._seconds = seconds
        self._lock = threading.Lock()
        self._entries: dict[str, list[ssh_config.Entry]] = {}  # by file
        self._keys: dict[str, list[Any]] = {}  # by file
        self._jumps: dict[Target, Any] = {}  # a transport, or why there is none
        self._jumping = threading.RLock()
        self._proxies: list[subprocess.Popen[bytes]] = []

    def to(self, host: str) -> Any:
        return self._connect(self._config.target(host), 0)

    def close(self) -> None:
        for jump in list(self._jumps.values()):
            if not isinstance(jump, str):
                _close(jump)
        for proxy in self._proxies:
            proxy.kill()
            proxy.wait()

    def _connect(self, target: Target, hops: int) -> Any:
        entries = self._known(target)
        transport = paramiko.Transport(self._socket(target, hops))
        try:
            transport.banner_timeout = transport.auth_timeout = self._seconds
            # A host has several keys, and must be asked for one that is known.
            kinds = {entry.kind for entry in entries if not entry.marker}
            kinds.update(("rsa-sha2-512", "rsa-sha2-256") if "ssh-rsa" in kinds else ())
            options = transport.get_security_options()
            options.key_types = sorted(options.key_types, key=lambda kind: kind not in kinds)
            # paramiko knows this exchange only by its name from before it was a standard.
            if curve := transport._kex_info.get("curve25519-sha256@libssh.org"):
                transport._kex_info = {**transport._kex_info, "curve25519-sha256": curve}
                options.kex = ("curve25519-sha256", *options.kex)
            transport.start_client(timeout=self._seconds + 1)
            self._verify(target, entries, transport.get_remote_server_key())
            self._authenticate(target, transport)
        except BaseException:
            transport.close()
            raise
        return transport

    def _socket(self, target: Target, hops: int) -> Any:
        place = (target.address, target.port)
        if target.jumps:
            jump = self._jump(self._config.jump(target.jumps), hops + 1)
            return jump.open_channel("direct-tcpip", place, ("127.0.0.1", 0), timeout=self._seconds)
        if target.proxy_command:
            ours, theirs = socket.socketpair()
            with theirs:
                argv, end = ["/bin/sh", "-c", f"exec {target.proxy_command}"], theirs.fileno()
                proxy = subprocess.Popen(
                    argv, stdin=end, stdout=end, stderr=subprocess.DEVNULL, start_new_session=True
                )
            self._proxies.append(proxy)
            return ours
        connection = socket.create_connection(place, self._seconds)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    def _jump(self, target: Target, hops: int) -> Any:
        if hops > 8:
            raise OSError("ProxyJump goes round in a loop")
        with self._jumping:
            if target not in self._jumps:
                try:
                    self._jumps[target] = self._connect(target, hops)
                except Exception as error:
                    _log.debug("logging in to %s", target.address, exc_info=True)
                    self._jumps[target] = f"jump host {target.address}: {error}"
        if isinstance(jump := self._jumps[target], str):
            raise OSError(jump)
        return jump

    def _known(self, target: Target) -> list[ssh_config.Entry]:
        entries = []
        with self._lock:
            for path in (*target.user_hosts, *target.system_hosts):
                if path not in self._entries:
                    self._entries[path] = ssh_config.parse(ssh_config.text_of(path))
                entries += self._entries[path]
        found: list[ssh_config.Entry] = []
        for name in dict.fromkeys(target.key_names):
            settled = any(not entry.marker for entry in found)
            found += [e for e in ssh_config.about(entries, name) if e.marker or not settled]
        return found

    def _verify(self, target: Target, entries: list[ssh_config.Entry], key: Any) -> None:
        name = target.key_names[0]
        verdict = ssh_config.judge(entries, key.asbytes())
        if verdict == "unknown" and target.accepts_new:
            with self._lock:
                progress.warn(
                    f"accepted a new host key for {name}, as StrictHostKeyChecking allows"
                )
                for path in target.user_hosts[:1]:
                    with contextlib.suppress(OSError), open(path, "a+b") as file:
                        file.seek(max(0, file.tell() - 1))
                        start = "" if file.read(1) in (b"", b"\n") else "\n"
                        file.write(f"{start}{name} {key.get_name()} {key.get_base64()}\n".encode())
        elif verdict != "known":
            raise OSError(_REFUSALS[verdict].format(name))

    def _authenticate(self, target: Target, transport: Any) -> None:
        tried = 0
        with contextlib.ExitStack() as stack:
            for key in self._offers(target, stack):
                tried += 1
                with contextlib.suppress(paramiko.AuthenticationException):
                    transport.auth_publickey(target.user, key)
                if transport.is_authenticated():
                    return
                if not transport.is_active():
                    break
        why = "no key was accepted" if tried else "no agent or key without a passphrase was found"
        raise OSError(f"cannot log in as {target.user}: {why}")

    def _offers(self, target: Target, stack: contextlib.ExitStack) -> Iterator[Any]:
        with self._lock:
            for path in target.identities:
                if path not in self._keys:
                    self._keys[path] = _load(path)
        own = [key for path in target.identities for key in self._keys[path]]
        public = [ssh_config.text_of(f"{path}.pub") for path in target.identities]
        named = " ".join([*public, *(key.get_base64() for key in own)])
        held = []
        with contextlib.suppress(paramiko.SSHException, OSError):
            agent = paramiko.Agent()  # one connection cannot serve several threads
            stack.callback(agent.close)
            held = agent.get_keys()
        # A server allows few tries, so the agent's other keys come last.
        yield from (key for key in held if key.get_base64() in named)
        yield from own
        if not target.identities_only:
            yield from (key for key in held if key.get_base64() not in named)


def _load(path: str) -> list[Any]:
    """The key with its certificate and without. Nothing if it needs a passphrase."""
    for kind in (paramiko.Ed25519Key, paramiko.ECDSAKey, paramiko.RSAKey):
        try:
            key = kind.from_private_key_file(path)
        except Exception:  # the wrong kind fails in many ways
            _log.debug("reading %s as %s", path, kind.__name__, exc_info=True)
            continue
        try:
            if os.path.exists(f"{path}-cert.pub"):
                certified = kind.from_private_key_file(path)
                certified.load_certificate(f"{path}-cert.pub")
                return [certified, key]
        except Exception:
            _log.debug("reading the certificate of %s", path, exc_info=True)
        return [key]
    return []


def _close(transport: Any) -> None:
    # One that runs through a jump host writes to it as it closes, and that may have closed first.
    with contextlib.suppress(EOFError, OSError, paramiko.SSHException):
        transport.close()


@dataclass
class _Node:
    host: str
    outbox: queue.SimpleQueue[bytes | None] = field(default_factory=queue.SimpleQueue)
    settled: threading.Event = field(default_factory=threading.Event)  # greeted, or over
    over: threading.Event = field(default_factory=threading.Event)
    transport: Any = None


class ParamikoLink(Link):
    """paramiko blocks, so each host has a thread that reads and one that writes."""

    def __init__(
        self, hosts: tuple[str, ...], inbox: Inbox, command: str, settings: Settings
    ) -> None:
        super().__init__(hosts, inbox)
        allow_many_descriptors()
        self._command = command
        self._seconds = settings.connect_timeout
        try:
            self._logins = _Logins(self._seconds)
        except Exception as error:
            raise OSError(f"paramiko cannot read ssh's configuration: {error}") from None
        self._slots = threading.Semaphore(settings.fanout)
        self._nodes = {host: _Node(host) for host in hosts}
        for node in self._nodes.values():
            try:
                threading.Thread(target=self._write, args=(node,), daemon=True).start()
            except RuntimeError as error:
                self._end(node, str(error))

    def send(self, request: Request) -> None:
        for node in self._nodes.values():
            if not node.over.is_set():
                node.outbox.put(request.line_for((node.host,)))

    def drop(self, host: str) -> None:
        self._end(self._nodes[host], None)

    def hang_up(self) -> None:
        for node in self._nodes.values():
            node.outbox.put(None)
            if not node.settled.is_set():
                self._end(node, None)

    def wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for node in self._nodes.values():
            node.over.wait(max(0, deadline - time.monotonic()))
            self._end(node, None)
        self._logins.close()

    def _end(self, node: _Node, reason: str | None) -> None:
        if reason and not node.over.is_set():
            self._report_lost(node.host, reason)
        node.over.set()
        node.settled.set()
        node.outbox.put(None)
        if node.transport:  # closing may block on a stalled peer
            closer = threading.Thread(target=_close, args=(node.transport,), daemon=True)
            node.transport = None
            with contextlib.suppress(RuntimeError):
                closer.start()

    def _write(self, node: _Node) -> None:
        channels: list[Any] = []
        with self._slots:
            if node.over.is_set():
                return
            try:
                threading.Thread(target=self._read, args=(node, channels), daemon=True).start()
            except RuntimeError as error:
                self._end(node, str(error))
            if not node.settled.wait(self._seconds):
                self._end(node, f"no answer within {self._seconds:g} s")
        try:
            for line in iter(node.outbox.get, None):
                channels[0].sendall(line)
            channels[0].shutdown_write()
        except Exception:  # the reader says why
            _log.debug("writing to %s", node.host, exc_info=True)

    def _read(self, node: _Node, channels: list[Any]) -> None:
        reason = None
        try:
            node.transport = transport = self._logins.to(node.host)
            if not node.over.is_set():
                channels.append(transport.open_session(timeout=self._seconds))
                channels[0].exec_command(self._command)
                reason = self._listen(node, channels[0])
        except Exception as error:
            _log.debug("reading from %s", node.host, exc_info=True)
            reason = str(getattr(error, "strerror", None) or error) or "the connection closed"
        self._end(node, reason)

    def _listen(self, node: _Node, channel: Any) -> str:
        said = b""
        for line in channel.makefile("rb"):
            if framing.sender_of(line):
                said = b""
                node.settled.set()
                self._receive(node.host, line)
            elif line.strip():
                said = line
        channel.status_event.wait(1)
        errors = channel.recv_stderr(1 << 22) if channel.recv_stderr_ready() else b""
        words = last_words([said, *errors.splitlines()])
        return ending(channel.exit_status, words, greeted=node.settled.is_set())
