"""The plugin behind `--strict-skips`: a skip is a failure, unless it is for one of two reasons."""

import pytest

NO_CUDA = "needs a CUDA GPU"
NO_DATA = "an extra check on the unpublished data in REBAIR_DATA: see tests/fixtures/README.md"
NO_CHROMIUM = "needs Chromium or Chrome on the PATH"
"""Not one of the two: .ci/run installs it, so only a run without `--strict-skips` may lack it."""


def _judged(report):
    if report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if reason not in (NO_CUDA, NO_DATA):
            report.outcome, report.longrepr = "failed", f"An unexpected skip: {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _judged((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _judged((yield))
