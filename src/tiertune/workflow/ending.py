"""The last lines of a run that has succeeded: where the results are, and what to type next."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tiertune.audit.inventory import list_builds
from tiertune.audit.results_folder import ResultsFolder
from tiertune.chain.plan import Plan
from tiertune.chain.project import RESULTS, STORE, Project
from tiertune.chain.store import Damaged
from tiertune.errors import UserError
from tiertune.files import read_json, size_in_words
from tiertune.jobs.evaluation import Evaluate

_WORTH_A_MENTION_BYTES = 5e9
_NAMED = 6
_RANKING = RESULTS / "report.html"


def ending(project: Project, built: Sequence[Path]) -> Iterator[str]:
    """`built` has the files that the targets stand for."""
    results = [path for path in built if not path.is_relative_to(STORE)]
    if results:
        more = f" and {len(results) - _NAMED} more" if len(results) > _NAMED else ""
        yield f"Done: {', '.join(map(str, results[:_NAMED]))}{more}"
    # What could not be evaluated or listed is for those commands to explain. This run has succeeded.
    with suppress(UserError, Damaged, OSError):
        yield from _next_step(project, results)
    with suppress(UserError, Damaged, OSError):
        yield from unused_builds(project)


def unused_builds(project: Project) -> Iterator[str]:
    builds = list_builds(ResultsFolder(RESULTS.absolute()), project.config)
    if (unused := sum(build.bytes for build in builds if build.state == "unused")) >= _WORTH_A_MENTION_BYTES:
        size = size_in_words(unused)
        yield f"Earlier builds that nothing uses take {size}. `tiertune store --free` deletes them."


def _next_step(project: Project, results: Sequence[Path]) -> Iterator[str]:
    if _RANKING in results and len(project.config.tiers) > 1:
        yield f"Next: open {_RANKING}, which ranks the tiers."
        return
    tiers = (path.parts[1] for path in results if path.parts[2:3] in (("final",), ("eval",)))
    if (tier := next(tiers, None)) not in project.config.tiers:
        return
    assert tier
    option = "" if tier == "tier1" else f" --tier {tier}"
    if Plan().reason(evaluate := Evaluate(project, tier)):
        yield f"Next: `tiertune eval{option}` compares it with its base model."
    elif read_json(evaluate.page.with_suffix(".json")).get("decision") == "hold":
        yield f"Next: open {evaluate.page}, which says why {tier} cannot be exported."
    else:
        yield f"Next: `tiertune chat{option}` to try it, `tiertune export{option}` to ship it."
