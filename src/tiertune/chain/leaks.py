"""Keeps the secrets in an earlier release's records from leaving the project."""

from collections.abc import Mapping
from pathlib import Path
from shlex import quote

from tiertune.chain.seals import is_inherited
from tiertune.chain.store import Statement
from tiertune.errors import UserError


def refuse_secrets(statements: Mapping[str, Statement], published: Path) -> None:
    """`statements` go by label. `published` is the target that makes them anew."""
    holders = {label: one.secrets for label, one in statements.items() if one.secrets}
    if not holders:
        return
    keys = ", ".join(sorted({key for secrets in holders.values() for key in secrets}))
    run = f"`snakemake --cores 1 {quote(str(published))}`"
    if any(map(is_inherited, holders)):
        way_out = (
            "They came with the folder that the tier starts from. Publish that one again in its own project, "
            f"copy it here, and run {run}"
        )
    else:
        way_out = f"Run {run}, which publishes it again without them"
    raise UserError(
        f"The records of {published} hold the password or query of a URL ({keys}), which may be a secret. "
        f"{way_out}. That retrains nothing. Build its report and exports again too, and then "
        "`tiertune store --free` deletes the older records."
    )
