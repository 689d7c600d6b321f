"""Who can reach a Reverb server. Another network namespace stands for another host."""

import os
import subprocess
import sys
import textwrap

import pytest

pytestmark = pytest.mark.usefixtures("needs_reverb")

# It runs in a network of its own, and lays a cable to a second one.
TWO_HOSTS = """
import socket, subprocess, sys
from unittest import mock
import reverb
from berus.replay import Table, connect, make_replay

PROBE = '''
import socket, sys
print(flush=True)
for port in sys.stdin:
    with socket.socket() as probe:
        probe.settimeout(0.5)
        print(probe.connect_ex(("10.78.0.1", int(port))) == 0, flush=True)
'''
pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
other = subprocess.Popen(["unshare", "--net", sys.executable, "-c", PROBE], **pipes)
other.stdout.readline()
up = "ip addr add 10.78.0.{}/24 dev wire && ip link set wire up"
cable = f"ip link set lo up && ip link add wire type veth peer name wire netns {other.pid}"
subprocess.run(f"{cable} && {up.format(1)}", shell=True, check=True)
subprocess.run(["nsenter", f"--net=/proc/{other.pid}/ns/net", "sh", "-c", up.format(2)], check=True)

def is_reached(port):
    print(port, file=other.stdin, flush=True)
    return other.stdout.readline().strip()

class Watched(reverb.Server):
    def __init__(self, *arguments, **keywords):
        super().__init__(*arguments, **keywords)
        self.reached_at_start = is_reached(self.port)
        started.append(self)

def report(label, **options):
    with make_replay(Table(), "reverb", **options) as replay:
        server = started.pop()
        here = connect(replay.server_address).size()
        print(label, server.reached_at_start, is_reached(server.port), here, flush=True)

started, reverb.Server = [], Watched
with make_replay(Table(), "reverb", prefill=[(1.0,), (2.0,)]) as replay:
    replay.save("saved")
report("restored", restore="saved")
report("allowed", allow_remote=True)

def unprivileged(self, level, option, *value, real=socket.socket.setsockopt):
    if (level, option) == (socket.SOL_SOCKET, socket.SO_BINDTODEVICE):
        raise PermissionError
    real(self, level, option, *value)

with mock.patch.object(socket.socket, "setsockopt", unprivileged):
    report("old-kernel")
"""


@pytest.mark.long
@pytest.mark.parametrize("ipv6", [True, False])
def test_other_hosts_are_shut_out_from_the_start_unless_allowed(tmp_path, ipv6):
    isolated = ["unshare", "--net", *["--map-root-user"] * bool(os.geteuid())]
    probe = [*isolated, "ip", "link", "add", "wire", "type", "veth"]
    if subprocess.run(["env", *probe], capture_output=True).returncode:
        pytest.skip("It needs network namespaces, and iproute2.")
    switch = "" if ipv6 else "open('/proc/sys/net/ipv6/conf/all/disable_ipv6', 'w').write('1')\n"
    command = [*isolated, sys.executable, "-c", switch + TWO_HOSTS]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).splitlines() == [
        "restored False False 2",
        "allowed True True 0",
        "old-kernel False False 0",
    ]


@pytest.mark.long
def test_a_proxy_is_bypassed_and_a_killed_servers_folder_is_removed_by_the_next(tmp_path):
    program = """
        import os, socket
        proxy = socket.create_server(("127.0.0.1", 0))  # It never answers.
        os.environ["http_proxy"] = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        from berus.replay import Table, make_replay
        replay = make_replay(Table(), "reverb", prefill=[(7.0,)], timeout=5)
        replay.save("saved")
        print(replay.sample(1).data[0][0], os.environ["no_proxy"], flush=True)
        os.kill(os.getpid(), 9)
    """
    (temporary := tmp_path / "temporary").mkdir()
    variables = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    variables |= {"TMPDIR": str(temporary), "no_proxy": "example.invalid"}
    left = []
    for _ in range(2):
        command = [sys.executable, "-c", textwrap.dedent(program)]
        ran = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert ran.stdout == "7.0 example.invalid\n", ran.stderr
        left.append(set(temporary.glob("berus-*")))
    assert left[0]
    assert not left[0] & left[1]
