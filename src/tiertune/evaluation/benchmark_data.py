"""The dataset of a benchmark's task. One on the Hub is read at the commit that `tiertune.lock` pins."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import httpx

from tiertune.chain.pins import read_pin, write_pin
from tiertune.chain.retries import cause, retried
from tiertune.errors import UserError
from tiertune.files import Json

log = logging.getLogger(__name__)

_PARQUET_COPY = "refs/convert/parquet"


@dataclass(frozen=True)
class TaskData:
    config: Json
    revision: str | None = None
    """As it is pinned. None for data that is not."""

    @classmethod
    def pinned(cls, config: Json) -> Self:
        from datasets.packaged_modules import _PACKAGED_DATASETS_MODULES as FILE_FORMATS
        from huggingface_hub import constants

        data = cls(config)
        if config.get("custom_dataset") or data.path in FILE_FORMATS or Path(data.path).is_dir():
            if config.get("custom_dataset") or "://" in str(data._options.get("data_files")):
                log.warning(
                    "%s finds its data by its own code or address, so it is not pinned.", config["task"]
                )
            return data
        if constants.HF_HUB_OFFLINE:
            log.warning(
                "HF_HUB_OFFLINE is set, so %s is whatever `datasets` has cached, unpinned.", data.path
            )
            return data
        revision = str(data._options.get("revision") or "main")
        with data._explained():
            if f"{data.path.rpartition('/')[2]}.py" in _pin(data.path, revision):
                log.warning(
                    "%s is published as a script. Reading the Hub's Parquet copy of it instead.", data.path
                )
                _pin(data.path, revision := _PARQUET_COPY)
        return cls(config, revision)

    @property
    def path(self) -> str:
        return str(self.config.get("dataset_path"))

    def load(self, cache: Path) -> Any:
        """`cache` is this build's own: from a shared one `datasets` takes any commit when the Hub fails."""
        from datasets import disable_progress_bars, load_dataset

        disable_progress_bars()
        options, subset = self._options, self.config.get("dataset_name")
        if custom := self.config.get("custom_dataset"):
            load = partial(custom, **self.config.get("metadata", {}), **options)
        elif self.revision == _PARQUET_COPY:
            load = partial(load_dataset, self.path, data_dir=subset)
        else:
            load = partial(load_dataset, self.path, subset, **options)
        if self.revision:
            load = partial(
                load, revision=read_pin("datasets", self.path, self.revision), cache_dir=str(cache)
            )
        with self._explained():
            return retried(self.path, load)

    @property
    def _options(self) -> Json:
        given = self.config.get("dataset_kwargs") or {}
        return {key: value for key, value in given.items() if key != "trust_remote_code"}

    @contextmanager
    def _explained(self) -> Iterator[None]:
        from datasets.exceptions import DatasetsError

        try:
            yield
        except (httpx.HTTPError, DatasetsError, OSError, ValueError, RuntimeError) as error:
            raise UserError(
                f"The data of the benchmark {self.config['task']} ({self.path}) cannot be fetched: "
                f"{cause(error)}. Check the network and HF_TOKEN, or remove it from `evaluation.benchmarks`."
            ) from None


def _pin(repository: str, revision: str) -> list[str]:
    """Returns the names of the files at the pinned commit."""
    from huggingface_hub import HfApi

    pinned = read_pin("datasets", repository, revision)
    info = retried(
        repository, partial(HfApi().dataset_info, repository, revision=pinned or revision, timeout=30)
    )
    if not pinned:
        write_pin("datasets", repository, revision, str(info.sha))
    return [file.rfilename for file in info.siblings or ()]
