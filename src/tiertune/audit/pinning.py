"""Moves the pins in `tiertune.lock` to the commits that their revisions name today."""

from collections.abc import Collection
from functools import partial

from tiertune.chain.pins import LOCK_FILE, Kind, all_pins, write_pin
from tiertune.errors import UserError
from tiertune.files import Json


def update_pins(repositories: Collection[str]) -> list[Json]:
    """All pins, if no repository is named. The lock changes only once every one has been resolved."""
    pins = all_pins()
    pinned = sorted({repository for _, repository, _, _ in pins})
    for repository in repositories:
        if repository not in pinned:
            raise UserError(
                f"{LOCK_FILE} does not pin {repository}. It pins: {', '.join(pinned) or 'nothing'}."
            )
    resolved = [
        (kind, repository, revision, old, _resolve(kind, repository, revision))
        for kind, repository, revision, old in pins
        if repository in (repositories or pinned)
    ]
    for kind, repository, revision, _, new in resolved:
        write_pin(kind, repository, revision, new)
    return [dict(zip(("kind", "repository", "revision", "old", "new"), pin, strict=True)) for pin in resolved]


def _resolve(kind: Kind, repository: str, revision: str) -> str:
    import httpx
    from huggingface_hub import HfApi
    from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled

    from tiertune.chain.retries import retried

    ask = partial(
        HfApi().repo_info, repository, revision=revision, repo_type=kind.removesuffix("s"), timeout=30
    )
    try:
        return str(retried(repository, ask).sha)
    except HfHubHTTPError as error:
        problem = f"the Hub answered {error.response.status_code}. Check the name, the revision and HF_TOKEN"
    except (httpx.TransportError, OfflineModeIsEnabled):
        problem = "the Hub cannot be reached. Check the network and HF_HUB_OFFLINE"
    raise UserError(f"{repository}@{revision}: {problem}. {LOCK_FILE} is as it was.")
