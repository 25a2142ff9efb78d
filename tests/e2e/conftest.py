"""Fixtures. tests/README.md describes them."""

import contextlib
from pathlib import Path

import pytest

from e2e.projects import Project
from lab import Lab, seal


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    # seal() replaces this process, and the next one must inherit the real standard output.
    with config.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
        seal()


@pytest.fixture(scope="session", autouse=True)
def lab(pytestconfig):
    made = Lab()
    # xdist names a directory in its controller's /tmp, which each worker's lab replaces.
    if pytestconfig.option.basetemp:
        Path(pytestconfig.option.basetemp).parent.mkdir(parents=True, exist_ok=True)
    return made


@pytest.fixture
def new_box(lab):
    """Makes boxes: new_box(), new_box(ipv6=False)."""
    lab.reset()
    with contextlib.ExitStack() as boxes:
        yield lambda **options: boxes.enter_context(contextlib.closing(lab.box(**options)))


@pytest.fixture
def box(new_box):
    return new_box()


@pytest.fixture(params=["daemon", "sandbox"], ids=["daemon", "run"])
def guard(request, box):
    """Starts postern in the box. The test runs twice: under `daemon --all`, and under `run`."""
    return getattr(box, request.param)


@pytest.fixture
def app(lab, new_box):
    return lab.app


@pytest.fixture
def project(box):
    return Project(box)
