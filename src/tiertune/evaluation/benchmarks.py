"""Benchmarks from lm-evaluation-harness. Their questions are fetched once, and scored offline."""

import logging
import random
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tiertune.config.evaluation import METRICS, Evaluation
from tiertune.config.yaml_files import Loader, read_yaml
from tiertune.config.yaml_limits import OverLimit
from tiertune.errors import UserError
from tiertune.evaluation.benchmark_data import TaskData
from tiertune.files import read_json, write_json

log = logging.getLogger(__name__)

_BATCH_SIZE = {"cpu": 1, "cuda": 16}
_SPLITS = ("training_split", "validation_split", "test_split", "fewshot_split")


class Fetcher:
    """Finds the tasks and pins their datasets as it is made, since the pins are part of the build's key."""

    def __init__(self, settings: Evaluation) -> None:
        self._places = _find(settings)
        roots = _roots(settings)
        self._configs = {
            name: _read_definition(roots[root] / definition)
            for name, (root, definition) in self._places.items()
        }
        for config in self._configs.values():
            _main_metric(config)
        self._data = {name: TaskData.pinned(config) for name, config in self._configs.items()}

    @property
    def revisions(self) -> dict[str, list[str]]:
        """Those that are pinned, by repository."""
        pins = sorted({(data.path, data.revision) for data in self._data.values() if data.revision})
        return {path: [revision for other, revision in pins if other == path] for path, _ in pins}

    def write(self, out: Path, scratch: Path) -> None:
        """Each task's data as Parquet, and in `tasks.json` where its definition is."""
        tasks = {}
        for name, (root, definition) in self._places.items():
            config, splits = self._configs[name], self._data[name].load(scratch / "datasets")
            if (scored := config.get("test_split") or config.get("validation_split")) not in splits:
                known = ", ".join(splits)
                raise UserError(f"The data of the benchmark {name} has no split '{scored}', only: {known}.")
            (out / name).mkdir()
            for split in {config.get(key) for key in _SPLITS} & set(splits):
                splits[split].to_parquet(out / name / f"{split}.parquet")
            tasks[name] = {"root": root, "definition": definition.as_posix()}
        write_json(out / "tasks.json", {"format_version": 1, "tasks": tasks})


def run_benchmarks(model: Any, tokenizer: Any, settings: Evaluation, fetched: Path) -> dict[str, list[float]]:
    """Each question's score. Prompts are the harness's own, without a chat template, as is customary."""
    roots = _roots(settings)
    from lm_eval.evaluator import evaluate
    from lm_eval.models.huggingface import HFLM

    backend = "seq2seq" if model.config.is_encoder_decoder else "causal"
    harness = HFLM(model, backend=backend, tokenizer=tokenizer, batch_size=_BATCH_SIZE[model.device.type])
    scores = {}
    for name, place in read_json(fetched / "tasks.json")["tasks"].items():
        log.info("  benchmark %s", name)
        config = _read_definition(roots[place["root"]] / place["definition"])
        metric, task = _main_metric(config), _offline_task(config, fetched / name)
        samples = evaluate(harness, {"tasks": {name: task}}, bootstrap_iters=0)["samples"][name]
        scores[name] = [
            float(sample[metric]) for sample in samples if sample["filter"] == samples[0]["filter"]
        ]
    return scores


def _roots(settings: Evaluation) -> dict[str, Path]:
    harness = find_spec("lm_eval")
    if harness is None or harness.origin is None:
        raise UserError(
            "`evaluation.benchmarks` needs lm-evaluation-harness. Install tiertune with its `benchmarks` "
            "extra (`pip install '.[benchmarks]'` in a checkout), or remove the key."
        )
    logging.getLogger("lm_eval").setLevel(logging.ERROR)
    own = {"folder": settings.benchmark_folder} if settings.benchmark_folder else {}
    return own | {"harness": Path(harness.origin).parent / "tasks"}


def _find(settings: Evaluation) -> dict[str, tuple[str, Path]]:
    """The harness's own thousands of definitions are read only if the user's folder lacks a name."""
    roots = _roots(settings)
    from lm_eval.tasks import TaskManager

    faults = _unreadable_definitions(settings.benchmark_folder) if settings.benchmark_folder else {}
    names, found, known = sorted(set(settings.benchmarks)), {}, []
    for root, folder in roots.items():
        index = TaskManager(include_path=folder.resolve(), include_defaults=False).task_index
        known += index
        for name in (name for name in names if name in index and name not in found):
            if index[name].kind.name != "TASK" or name in METRICS:
                raise UserError(
                    f"evaluation.benchmarks: '{name}' is not a single task that is defined in YAML."
                )
            found[name] = root, index[name].yaml_path.relative_to(folder.resolve())
        if len(found) == len(names):
            return found
        for path, fault in faults.items():
            if any(name.encode() in path.read_bytes() for name in names if name not in found):
                raise fault
    missing = next(name for name in names if name not in found)
    hint = "".join(f" Did you mean '{nearest}'?" for nearest in get_close_matches(missing, known, n=1))
    raise UserError(f"evaluation.benchmarks: there is no task '{missing}'.{hint}")


class _DefinitionLoader(Loader):
    pass


_DefinitionLoader.add_constructor("!function", Loader.construct_scalar)


def _unreadable_definitions(folder: Path) -> dict[Path, UserError]:
    """The harness reads every one with no limit, and passes in silence over those that it cannot read."""
    paths, faults = sorted(path.resolve() for path in folder.rglob("*.yaml")), {}
    for path in paths:
        try:
            definition = read_yaml(path, _DefinitionLoader) if path.is_file() else None
        except OverLimit:
            raise
        except UserError as fault:
            faults[path] = fault
            continue
        included = definition.get("include", []) if isinstance(definition, dict) else []
        for name in included if isinstance(included, list) else [included]:
            paths += {(path.parent / str(name)).resolve()} - set(paths)
    return faults


def _read_definition(path: Path) -> dict[str, Any]:
    from lm_eval.tasks._yaml_loader import load_yaml

    return {key: value for key, value in load_yaml(path).items() if key not in ("tag", "group")}


def _main_metric(config: dict[str, Any]) -> str:
    """The paired interval needs a score for each question whose mean is the task's result."""
    for entry in config.get("metric_list") or [{"metric": "acc"}] * (
        config.get("output_type") == "multiple_choice"
    ):
        if entry["metric"] in ("acc", "acc_norm", "exact_match") and not config.get("unsafe_code"):
            return str(entry["metric"])
    raise UserError(f"evaluation.benchmarks: {config['task']} is not scored by acc, acc_norm or exact_match.")


def _offline_task(config: dict[str, Any], folder: Path) -> Any:
    from datasets import Dataset, DatasetDict
    from lm_eval.api.task import ConfigurableTask
    from pyarrow.parquet import read_table

    splits = DatasetDict({path.stem: Dataset(read_table(path)) for path in sorted(folder.iterdir())})
    # A task may shuffle its choices or draw examples, and both models must get the same prompts.
    random.seed(0)
    task = ConfigurableTask(config=config | {"custom_dataset": lambda **_: splits})
    task.set_fewshot_seed(0)
    return task
