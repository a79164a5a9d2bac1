"""All tiers side by side, on the rows that every one of them has."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

from tiertune.evaluation.labels import is_labelled
from tiertune.evaluation.metrics import PER_TOKEN, compare
from tiertune.evaluation.outcomes import Pair
from tiertune.evaluation.ranking import rank
from tiertune.evaluation.tables import tabulate
from tiertune.files import Json
from tiertune.records import Split


def compare_tiers(predictions: Mapping[str, Sequence[Pair]], seed: int) -> Json:
    """On the eval rows, and under `tests` on each test source alone. Only the eval rows rank the tiers."""

    def on(split: Split, source: str | None = None) -> dict[str, list[Pair]]:
        part = {
            name: [pair for pair in pairs if pair.split == split and source in (None, pair.source)]
            for name, pairs in predictions.items()
        }
        return _on_shared_rows(part)

    tests = sorted({pair.source for pairs in predictions.values() for pair in pairs if pair.split == "test"})
    tested = {source: _side_by_side(on("test", source), seed) for source in tests}
    evals = on("eval")
    ranking = rank(evals)
    compared = _side_by_side(evals, seed) | {"ranking": ranking and asdict(ranking)}
    return compared | ({"tests": tested} if tested else {})


def _side_by_side(shared: Mapping[str, Sequence[Pair]], seed: int) -> Json:
    """Each tier against its base, and each later tier against the first."""
    (_, first), *later = shared.items()
    return {
        "rows": len(first),
        "tiers": {name: tabulate(compare(pairs, seed)) for name, pairs in shared.items()},
        "rivals": {name: _against(first, pairs, seed) for name, pairs in later},
    }


def _on_shared_rows(predictions: Mapping[str, Sequence[Pair]]) -> dict[str, list[Pair]]:
    """Caps and length limits make tiers differ in the rows scored, and in those answered among them."""
    scored = set.intersection(*({pair.id for pair in pairs} for pairs in predictions.values()))
    every = [pair for pairs in predictions.values() for pair in pairs]
    unanswered = {pair.id for pair in every if pair.tuned.answer is None}
    unlabelled = {pair.id for pair in every if not is_labelled(pair) and isinstance(pair.label, str | None)}

    def levelled(pair: Pair) -> Pair:
        # A metric of answers needs both models' answers, so taking the base model's away is enough.
        base = replace(pair.base, answer=None) if pair.id in unanswered else pair.base
        return replace(pair, base=base, label=None if pair.id in unlabelled else pair.label)

    return {
        name: [levelled(pair) for pair in sorted(pairs, key=lambda pair: pair.id) if pair.id in scored]
        for name, pairs in predictions.items()
    }


def _against(first: Sequence[Pair], second: Sequence[Pair], seed: int) -> Json:
    pairs = [replace(pair, base=rival.tuned) for rival, pair in zip(first, second, strict=True)]
    same_tokens = all(pair.base.trained_tokens == pair.tuned.trained_tokens for pair in pairs)
    differences = compare(pairs, seed)
    fair = {name: found for name, found in differences.items() if same_tokens or name not in PER_TOKEN}
    return tabulate(fair) | {"same_tokens": same_tokens}
