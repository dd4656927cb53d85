"""`guest` is a booted machine.Guest. Each kernel boots once, for all test modules together."""

import pytest

import images
from machine import Guest


def pytest_configure(config):
    config.addinivalue_line("markers", "kernels(*series): run only on these, such as '6.1'")


def pytest_collection_modifyitems(config, items):
    def wanted(item):
        marker = item.get_closest_marker("kernels")
        return not marker or item.callspec.params["guest"] in marker.args

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)


@pytest.fixture(scope="session", params=images.KERNELS, ids=lambda series: f"linux{series}")
def guest(request, tmp_path_factory):
    machine = Guest(request.param, tmp_path_factory.mktemp("guest"))
    yield machine
    machine.close()
