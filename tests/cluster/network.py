"""Hosts in network namespaces, joined by a bridge in one more. None reaches anything else."""

import contextlib
import os
import shutil
import signal
import subprocess
import uuid

from tests.support import needs


def ip(*arguments):
    return subprocess.run(["ip", *arguments], check=True, capture_output=True, text=True).stdout


class Network(contextlib.AbstractContextManager):
    """A host's name is its address."""

    def __init__(self):
        self.prefix = f"distlin-{uuid.uuid4().hex[:8]}-"
        self._hub = f"{self.prefix}hub"
        self._hosts = []
        needs(shutil.which("ip") and os.geteuid() == 0, "needs root and iproute2")
        made = subprocess.run(["ip", "netns", "add", self._hub], capture_output=True, text=True)
        needs(made.returncode == 0, f"needs network namespaces: {made.stderr.strip()}")
        ip("-n", self._hub, "link", "add", "name", "switch", "up", "type", "bridge")

    def add_host(self):
        host = f"10.77.0.{len(self._hosts) + 1}"
        space, port = self.prefix + host, self._port(host)
        ip("netns", "add", space)
        self._hosts.append(host)
        ip("-n", self._hub, "link", "add", port, "type", "veth", "peer", "eth0", "netns", space)
        ip("-n", self._hub, "link", "set", port, "master", "switch", "up")
        ip("-n", space, "address", "add", f"{host}/24", "dev", "eth0")
        for device in ("lo", "eth0"):
            ip("-n", space, "link", "set", device, "up")
        return host

    def on(self, host):
        """What goes before a command, to run it on this host."""
        return "ip", "netns", "exec", self.prefix + host

    @contextlib.contextmanager
    def cut_off(self, host):
        """The host's link stays up, and its packets vanish."""
        ip("-n", self._hub, "link", "set", self._port(host), "nomaster")
        yield
        ip("-n", self._hub, "link", "set", self._port(host), "master", "switch")

    def listening(self, host):
        """The addresses of the host's listening TCP sockets."""
        lines = ip(*self.on(host)[1:], "ss", "-Hltn").splitlines()
        return {line.split()[3] for line in lines}

    def processes_on(self, host):
        return [int(pid) for pid in ip("netns", "pids", self.prefix + host).split()]

    def _port(self, host):
        return f"port{host.rpartition('.')[2]}"

    def __exit__(self, *exception):
        for host in self._hosts:
            for pid in self.processes_on(host):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            ip("netns", "delete", self.prefix + host)
        ip("netns", "delete", self._hub)
