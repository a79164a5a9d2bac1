"""What stands in for the page of all tiers. Other pages link there, and are sealed before it is made."""

from pathlib import Path

from tiertune.chain.project import RESULTS
from tiertune.chain.store import RECEIPTS

_PAGE = RESULTS / "report.html"
_TEXT = b"""\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>All tiers</title>
<body style="max-width: 40em; margin: 48px auto; padding: 0 16px; font: 15px/1.5 system-ui, sans-serif">
<h1>The tiers have not been compared yet</h1>
<p>This command trains and evaluates those that are left, and puts the comparison here:</p>
<p><code>snakemake --cores 1 results/report.html</code></p>
<p>Until then there is the <a href="data/report.html">data report</a>. A tier that has been evaluated has its
own in <code>TIER/eval/report.html</code>, in <a href="./">this folder</a>.</p>
"""


def write_placeholder() -> None:
    """A page that was made and has gone stays missing, for `verify` to report."""
    if not _PAGE.exists() and not (RECEIPTS / "compare.all.json").exists():
        _PAGE.write_bytes(_TEXT)


def is_placeholder(path: Path) -> bool:
    """Its text is fixed and says nothing of a model or a row, so it needs no record."""
    return path.is_file() and path.stat().st_size == len(_TEXT) and path.read_bytes() == _TEXT
