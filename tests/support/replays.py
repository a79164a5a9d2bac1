"""`tiertune replay`, as the tests ask it."""

import json

from support.audited import FINAL, command

WHOLE_RUN = ("--steps", "1000")


def replayed(project, *options, model=FINAL):
    """The report, without the progress that comes before it."""
    status, output = command(project, "replay", model, *options, "--json")
    assert '{\n  "format_version"' in output, output
    report = json.loads(output[output.index('{\n  "format_version"') :])
    assert status == (0 if report["ok"] else 1)
    return report


def assert_each_point_leads_on(project, model=FINAL):
    """The whole run in one go never loads a checkpoint, so two are also started from."""
    whole = replayed(project, *WHOLE_RUN, model=model)
    assert (whole["verdict"], whole["unlike"]) == ("match", [])
    assert whole["steps_replayed"] == whole["published_step"] - whole["points"][0]
    held = {one["step"] for one in whole["comparisons"] if one["of"] == "checkpoint"}
    assert held >= set(whole["points"][1:])
    assert replayed(project, "--from-step", str(whole["points"][1]), "--steps", "1", model=model)["ok"]
    return whole
