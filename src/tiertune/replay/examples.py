"""Holds the whole run's examples to the corpus. It takes no training, so nothing is left to a sample."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path

from tiertune.examples import Encoding, Example, Examples, serialized
from tiertune.files import Json
from tiertune.jobs.data import Curate
from tiertune.jobs.tokens import Encode
from tiertune.modeling.prompts import Unencodable
from tiertune.objectives import objective_for
from tiertune.records import IMAGES, Record, read_records
from tiertune.replay.recorded import RecordedRun
from tiertune.tokens.base_model import load_prompts
from tiertune.tokens.encoder import Encoder
from tiertune.training.checkpoint_layout import DIGESTS
from tiertune.training.digests import examples_digest
from tiertune.training.sampler import Sampler
from tiertune.training.spec import TrainSpec


def check_examples(run: RecordedRun, spec: TrainSpec, digests: Sequence[Json]) -> None:
    corpus = run.stored(run.model.of(Curate.stage), "train.jsonl")
    trained_ids, findings = run.stored(run.train, "trained_ids.txt"), run.findings
    if findings.faults:
        return
    examples = Examples(spec.tokens / "train", spec.scores)
    for file in sorted(examples.image_files()):
        _check_image(run, file.name)
    if findings.faults:
        return
    for encoded, stored in zip_longest(_encoded(corpus, spec), examples):
        if not encoded or not stored or _content(encoded) != _content(stored):
            tokens = run.results.locate(run.model.of(Encode.stage).request.folder / "train")
            findings.fault(tokens, f"is not what the corpus encodes to, from row {(stored or encoded).id} on")
            break

    sampler = Sampler(examples.ids, spec.tier, spec.seed, objective_for(spec.tier).group_size)
    recorded = {row["step"]: row["examples"] for row in digests}
    for step in range(digests[0]["step"], run.published_step + 1):
        if recorded.get(step) != examples_digest([examples[at] for at in sampler.positions(step)]):
            findings.fault(
                run.stored(run.train, DIGESTS), f"has other examples at step {step} than the tokens"
            )
            break
    if trained_ids.read_text(encoding="utf-8").splitlines() != sampler.ids_seen(run.published_step):
        findings.fault(trained_ids, "does not list the rows that the steps hold")


def _check_image(run: RecordedRun, name: str) -> None:
    curated, encoded, name = run.model.of(Curate.stage), run.model.of(Encode.stage), f"{IMAGES}/{name}"
    run.stored(curated, name)
    if encoded.subjects.get(f"train/{name}") != curated.subjects.get(name):
        run.findings.fault(run.stored(encoded, f"train/{name}"), "is not the corpus's image of that name")


def _content(example: Example) -> tuple[dict[str, bytes], set[str]]:
    return serialized([example]), {image.processing for image in example.images}


def _encoded(corpus: Path, spec: TrainSpec) -> Iterator[Example]:
    def rows() -> Iterator[Record]:
        return (row for row in read_records(corpus) if spec.tier.reads(row.source))

    conversations, images = any(row.messages for row in rows()), corpus.with_name(IMAGES)
    prompts = load_prompts(spec.model_folder, spec.tier, conversations=conversations, image_folder=images)
    encoder = Encoder(prompts, Encoding.read(spec.tokens / "encoding.json").classes)
    for row in rows():
        with suppress(Unencodable):
            yield from encoder.encode(row).examples
