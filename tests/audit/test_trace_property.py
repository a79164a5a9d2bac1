"""For any row of a project drawn at random, `trace` names what the config says that it went into."""

import random
import shutil

import pytest

from support.audited import answer
from support.project import QUICK_TIER, ProjectFolder
from tiertune.jobs.evaluation import Evaluate
from tiertune.jobs.export import Convert, Merge
from tiertune.jobs.training import Publish

SOURCES = ("lung", "liver", "skin", "bone")
WORDS = ("amber", "birch", "cedar", "delta", "ember", "fjord", "grove", "heath", "islet", "jetty")


def draw_tiers(chance):
    """Each goes on from an earlier one's adapter or merged model, or is taught by one, or stands alone."""
    tiers, parents = {}, {}
    for at, link in enumerate(["alone", *chance.sample(["alone", "adapter", "merged", "teacher"], 4)]):
        name, parent = f"t{at}", chance.choice(list(tiers)) if link != "alone" else None
        own = {
            "alone": QUICK_TIER | {"model": "model", "method": "lora"},
            "adapter": {"start_from": parent},
            "merged": QUICK_TIER | {"start_from": f"results/{parent}/merged", "method": "lora"},
            "teacher": QUICK_TIER | {"model": "model", "method": "lora", "objective": "distill"},
        }[link] | ({"teacher": parent} if link == "teacher" else {})
        sources = [*chance.sample(SOURCES, chance.randint(1, 2)), "held"]
        tiers[name], parents[name] = own | {"sources": sources, "num_epochs": 1, "threads": 1}, parent
    return tiers, parents


@pytest.mark.parametrize("seed", [1, 2])
def test_trace_names_exactly_the_models_and_exports_that_a_row_went_into(seed, tmp_path, tiny_llama):
    chance, project = random.Random(seed), ProjectFolder(tmp_path)
    shutil.copytree(tiny_llama, project / "model")
    rows = {
        source: [f"{source}{at} {' '.join(chance.sample(WORDS, 5))}?" for at in range(3)]
        for source in (*SOURCES, "held")
    }
    too_long = rows["lung"][0] = rows["lung"][0] + " Count again." * 3000
    copied = rows["bone"][0] = rows["liver"][0]
    for source, prompts in rows.items():
        project.write_rows([{"prompt": prompt, "completion": "Yes"} for prompt in prompts], f"{source}.jsonl")
    tiers, parents = draw_tiers(chance)
    sources = {name: {"path": f"{name}.jsonl", "split": "train"} for name in rows}
    sources["held"]["split"] = "eval"
    project.write_config({"data": {"sources": sources}, "tiers": tiers, "evaluation": {"max_new_tokens": 2}})
    for tier in tiers:
        project.build(Publish, tier)
    for stage in (Merge, Convert, Evaluate):
        project.build(stage, chance.choice(list(tiers)))

    def published(*names):
        paths = ((tier, f"results/{tier}/{name}") for tier in tiers for name in names)
        return [(tier, path) for tier, path in paths if (project / path).exists()]

    def learnt(tier, source):
        return tier is not None and (source in tiers[tier]["sources"] or learnt(parents[tier], source))

    for source, prompts in rows.items():
        for prompt in prompts:
            kept_in = None if source == "held" else {too_long: None, copied: "bone"}.get(prompt, source)
            found = answer(project, "trace", prompt[:60])["descendants"]
            ties = {one["path"]: one["tie"] for one in found if one["published"]}
            models = published("final", "merged", "model.gguf")
            expected = {path: "learnt" for tier, path in models if learnt(tier, kept_in)}
            assert {path: ties[path] for _, path in models if path in ties} == expected, prompt[:60]
            reports = {path for tier, path in published("eval") if source == "held" or learnt(tier, kept_in)}
            assert {path for _, path in published("eval") if path in ties} == reports, prompt[:60]
