"""The licence that a dataset's card on the Hub states."""

import logging
from functools import partial

import httpx
from huggingface_hub import HfApi

from tiertune.chain.retries import cause, retried

log = logging.getLogger(__name__)


def hub_licence(repository: str, commit: str) -> str | None:
    """The rows do not depend on it, so a failure here does not stop a build."""
    try:
        card = retried(
            repository, partial(HfApi().dataset_info, repository, revision=commit, timeout=30)
        ).card_data
    except (httpx.HTTPError, OSError) as error:
        log.warning("The licence of %s could not be read (%s).", repository, cause(error))
        return None
    stated = (card.get("license_name") or card.get("license")) if card else None
    return " AND ".join(map(str, stated)) if isinstance(stated, list) else stated and str(stated)
