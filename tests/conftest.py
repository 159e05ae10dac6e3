import os

import pytest
from hypothesis import HealthCheck, settings

from tests.rig import Project

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(params=["cedar", "rego"])
def either(request, tmp_path):
    """A project in each policy language."""
    return Project(tmp_path, request.param)


@pytest.fixture
def rego(tmp_path):
    return Project(tmp_path, "rego")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"a skipped test is a failure in CI: {report.longrepr}"
    return report
