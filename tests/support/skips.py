"""`--no-skips`. pytest counts a skip as a pass, and in CI it means that real data or a tool is missing."""

import pytest

_OF_THE_HARDWARE = "this machine "
"""Starts the reason of a skip that nothing could be installed to prevent."""


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that lacks its data or a tool")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return _failed_if_skipped(item.config, (yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return _failed_if_skipped(collector.config, (yield))


def _failed_if_skipped(config, report):
    if config.getoption("--no-skips") and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[-1].removeprefix("Skipped: ")
        if not reason.startswith(_OF_THE_HARDWARE):
            report.outcome, report.longrepr = "failed", f"Skipped, under --no-skips: {reason}"
    return report
