"""A tier's examples to a teacher's or the starting model's log-probabilities. A killed run resumes."""

from dataclasses import replace
from functools import partial

from tiertune.chain.runner import Work, run
from tiertune.errors import exit_on_user_error
from tiertune.examples import Encoding, Examples
from tiertune.jobs.scores import Score
from tiertune.jobs.tokens import Encode
from tiertune.modeling.device import Runtime, choose_runtime


def score(job: Score, runtime: Runtime, work: Work) -> None:
    from tiertune.modeling.architecture import skeleton
    from tiertune.modeling.features import FeatureStore
    from tiertune.modeling.loading import load_base, load_tuned
    from tiertune.modeling.losses import Loss
    from tiertune.modeling.vision import confirm_images, keep_features
    from tiertune.objectives import objective_for
    from tiertune.tokens.base_model import text_config
    from tiertune.training.images import check_images
    from tiertune.training.preflight import refuse
    from tiertune.training.scoring import require_same_processor, require_same_tokenizer, write_scores
    from tiertune.training.sharing import check_sharing

    # Hours of scoring must not end in a refusal to train.
    refuse(check_sharing(job.tier, skeleton(job.base_model.model_folder, job.tier)))
    encoded, scorer = job.encode.folder, job.scorer
    refuse(check_images(job.tier, job.tier.backend, Examples(encoded / "train"), None))
    encoding, base = Encoding.read(encoded / "encoding.json"), scorer.base_model.model_folder
    size = encoding.vocabulary_size or text_config(job.base_model.model_folder)["vocab_size"]
    if job.trained is None:
        model = load_base(base, scorer.tier, runtime, encoding, seed=job.project.config.seed)
    else:
        if job.tier.teacher:
            require_same_tokenizer(encoded / "tokenizer", job.trained, job.tier.teacher)
            for split in job.splits:
                require_same_processor(Examples(encoded / split), base, job.tier, job.tier.teacher)
            # Of two models with one tokenizer, only the teacher may have had to grow its embeddings.
            grown = Encoding.read(Encode(job.project, scorer.name).folder / "encoding.json").vocabulary_size
            encoding = replace(encoding, vocabulary_size=encoding.vocabulary_size or grown)
        model = load_tuned(base, job.trained, scorer.tier, runtime, encoding)

    loss = Loss(model, encoding, runtime, objective_for(job.tier).scorer(size)).with_fused_head()
    splits = {split: Examples(encoded / split) for split in job.splits}
    confirm_images(model, runtime, base, scorer.tier, splits.values())
    with FeatureStore.on_disk(work.scratch) as features:
        keep_features(model, features)
        for split, examples in splits.items():
            write_scores(loss, examples, work.scratch, work.out / f"{split}.bin")


if __name__ == "__main__":
    with exit_on_user_error():
        job = Score.from_command_line()
        runtime = choose_runtime(job.scorer.tier)
        run(job, partial(score, job, runtime), found={"precision": runtime.precision})
