"""systemd's own Varlink client against the socket."""

import json
import shlex
import shutil
import subprocess

import pytest

import images
import manual


@pytest.fixture(scope="module")
def varlinkctl(daemon):
    command = ["varlinkctl"] if shutil.which("varlinkctl") else \
        images.debian13_command("varlinkctl")

    def run(verb, *arguments, check=True):
        result = subprocess.run([*command, verb, daemon.socket, *arguments], capture_output=True,
                                text=True, timeout=120)
        assert (result.returncode == 0) == check, result.stderr
        return result
    return run


def test_it_introspects(varlinkctl):
    assert "io.profd.Query" in varlinkctl("info").stdout
    # Listing the methods makes it parse the description, where introspect would fall back to text.
    methods = varlinkctl("list-methods", "io.profd.Query").stdout.split()
    assert {"io.profd.Query.Report", "io.profd.Query.Locks"} <= set(methods)
    described = varlinkctl("introspect", "io.profd.Query")
    assert "method Annotate(" in described.stdout and not described.stderr
    assert "method GetInfo(" in varlinkctl("introspect", "org.varlink.service").stdout


def test_it_calls(varlinkctl, daemon, programs):
    child = daemon.scope.run(programs.compile("burn.c"), 0.2)
    parameters = json.dumps({"pids": [child.pid]})
    reply = json.loads(varlinkctl("call", "io.profd.Query.Report", parameters).stdout)
    assert reply["entries"][0]["symbol"] == "burn"
    assert reply["samples"] == daemon.json("report", "-p", child.pid)["samples"]
    assert '"burn"' in varlinkctl("call", "--more", "io.profd.Query.Report", parameters).stdout
    refused = varlinkctl("call", "io.profd.Query.Report", '{"event": "nonsense"}', check=False)
    assert "io.profd.Query.InvalidArgument" in refused.stderr


def test_the_manuals_examples_run(varlinkctl):
    for example in manual.examples("io.profd.Query.7", "varlinkctl "):
        _, verb, _, *arguments = shlex.split(example)
        assert "entries" in varlinkctl(verb, *arguments).stdout
