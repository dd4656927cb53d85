"""Fixtures for every pytest directory. The helpers themselves are in system/harness.py."""

import contextlib
import os
import shutil

import pytest

from harness import Daemon, Programs, Scope, open_directory


def pytest_configure(config):
    # Without this, UBSan only prints, and a test would pass.
    os.environ.setdefault("UBSAN_OPTIONS", "halt_on_error=1:print_stacktrace=1")
    # No test may depend on, or call, the user's own servers.
    os.environ.pop("DEBUGINFOD_URLS", None)


def pytest_exception_interact(report):
    for daemon in Daemon.unclosed[-2:]:
        report.sections.append(("profd", daemon.describe()))


@pytest.fixture(scope="session")
def programs():
    directory = open_directory()
    yield Programs(directory)
    shutil.rmtree(directory)


@pytest.fixture(scope="session")
def needs_bpf():
    if os.geteuid() != 0:
        pytest.skip("needs root, to load BPF programs")
    if not os.path.exists("/sys/kernel/btf/vmlinux"):
        pytest.skip("the kernel has no BTF")


def daemon_factory(programs):
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(
            Daemon(programs, *arguments, **options))


@pytest.fixture
def start_daemon(programs, needs_bpf):
    """start_daemon("-F", 997) gives a running Daemon, which is stopped after the test."""
    yield from daemon_factory(programs)


@pytest.fixture(scope="module")
def start_module_daemon(programs, needs_bpf):
    yield from daemon_factory(programs)


@pytest.fixture(scope="module")
def daemon(start_module_daemon):
    """One for the whole module, at 997 Hz. Tell workloads apart with -p or --tree."""
    return start_module_daemon("-F", 997)


@pytest.fixture
def scope():
    """For workloads that are to run before the daemon: start_daemon(scope=scope)."""
    with Scope() as started:
        yield started


@pytest.fixture
def open_path():
    """Like tmp_path, but every user can enter it."""
    directory = open_directory()
    yield directory
    shutil.rmtree(directory)
