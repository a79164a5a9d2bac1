"""A tier: a base model and how it is trained. The classes group its flat keys by what they affect."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from tiertune.config.objectives import SCORED_BY, WithObjective
from tiertune.config.resources import Resources
from tiertune.config.section import Name
from tiertune.config.tokens import Tokens

Optimizer = Literal[
    "adamw", "adafactor", "sgd", "adagrad", "rmsprop",
    "adamw_8bit", "rmsprop_bnb_8bit", "lion_32bit", "lion_8bit", "ademamix", "ademamix_8bit",
    "paged_adamw_32bit", "paged_adamw_8bit", "paged_lion_32bit", "paged_lion_8bit",
    "paged_ademamix_32bit", "paged_ademamix_8bit",
]  # fmt: skip
Scheduler = Literal[
    "cosine", "linear", "constant", "inverse_sqrt", "polynomial", "cosine_with_restarts",
    "cosine_with_min_lr", "cosine_warmup_with_min_lr", "warmup_stable_decay",
]  # fmt: skip


class Training(WithObjective):
    """The settings that decide the trained weights."""

    method: Literal["qlora", "lora", "full", "adalora", "lisa", "longlora"] = Field(
        "qlora", description="What is trained. `qlora` is LoRA on an NF4 base."
    )
    backend: Literal["auto", "unsloth", "transformers"] = Field(
        "auto",
        description="What loads the model. `auto` is Unsloth on a GPU, where it is installed and fits.",
    )
    precision: Literal["auto", "bf16", "fp32"] = Field(
        "auto", description="The type of the matrix products. `auto` is bf16 on a GPU that has it, else fp32."
    )
    lora_r: int = Field(16, ge=1, description="The adapter's rank; under AdaLoRA, the mean rank at the end.")
    lora_alpha: int = Field(32, ge=1, description="The adapter's output is scaled by `lora_alpha / lora_r`.")
    lora_dropout: float = Field(0.0, ge=0, lt=1, description="Dropout on the adapter's input.")
    use_dora: bool = Field(False, description="DoRA: also train the length of each adapted row.")
    use_rslora: bool = Field(False, description="rsLoRA: divide `lora_alpha` by the root of `lora_r`.")
    loraplus_lr_ratio: float | None = Field(
        None, gt=0, description="LoRA+: the adapter's second factor learns this many times as fast."
    )
    target_modules: list[str] | None = Field(
        None,
        min_length=1,
        description="Projections to adapt, by name. Null is all in the text model's layers.",
    )
    train_vision: bool = Field(
        False, description="Also train the vision tower and its connector, by the tier's method."
    )
    adalora_initial_r: int | None = Field(
        None, ge=1, description="AdaLoRA's first rank. Null is 1.5 `lora_r`."
    )
    lisa_layers: int = Field(2, ge=1, description="How many layers LISA trains at a time.")
    lisa_interval_steps: int = Field(20, ge=1, description="How often LISA draws them again.")
    dpo_beta: float = Field(0.1, gt=0, description="How closely DPO holds the model to the starting one.")
    batch_size: int = Field(8, ge=1, description="With the next key, the examples in a step, over all ranks.")
    gradient_accumulation: int = Field(2, ge=1, description="Multiplies `batch_size`.")
    learning_rate: float = Field(2e-4, ge=0, description="The peak of the schedule.")
    num_epochs: int = Field(3, ge=1, description="Passes over the training examples.")
    max_steps: int | None = Field(None, ge=1, description="A cap on the steps. The schedule ends at the cap.")
    optimizer: Optimizer = Field("adamw", description="Named as in transformers. The paged ones need a GPU.")
    scheduler: Scheduler = Field("cosine", description="The learning rate's course after warm-up.")
    scheduler_options: dict[str, int | float | str] = Field(
        {}, description="Arguments of transformers' schedule, such as `min_lr_rate` or `num_decay_steps`."
    )
    warmup_fraction: float = Field(
        0.03, ge=0, lt=1, description="Warm-up, as a share of the real step count."
    )
    weight_decay: float = Field(0.01, ge=0, description="Not applied to biases and norms.")
    max_grad_norm: float = Field(1.0, ge=0, description="Gradients are clipped to this norm. 0 turns it off.")
    eval_each_epoch: bool = Field(False, description="Measure the held-out loss after every epoch.")
    keep_best: bool = Field(
        False, description="Publish the epoch with the lowest held-out loss, not the last."
    )
    early_stopping_patience: int | None = Field(
        None, ge=1, description="Stop after this many epochs without a lower held-out loss."
    )
    fast_path: bool = Field(
        True, description="False computes each step plainly, in padded batches of `batch_size`, to compare."
    )
    batching: Literal["auto", "packed", "padded", "per_example"] = Field(
        "auto", description="How a step's examples share passes. `auto` packs on a GPU, if none leaks."
    )
    gpus: int = Field(1, ge=1, description="Ranks on each node: one per GPU, or processes on a CPU.")
    nodes: int = Field(1, ge=1, description="Machines that train together.")
    sequence_parallel: int = Field(1, ge=1, description="Ranks that share each example, to hold longer ones.")
    sharding: Literal["ddp", "fsdp"] = Field(
        "ddp", description="`fsdp` splits a full fine-tune over the ranks."
    )

    @field_validator("precision", mode="before")
    @classmethod
    def _refuse_fp16(cls, precision: object) -> object:
        if precision in ("fp16", "float16"):
            raise ValueError("fp16 overflows to NaN in Qwen3.5, mT5 and other families. Use bf16 or fp32.")
        return precision

    @property
    def examples_per_step(self) -> int:
        return self.batch_size * self.gradient_accumulation

    @property
    def quantized(self) -> bool:
        return self.method == "qlora"

    @property
    def has_adapter(self) -> bool:
        return self.method in ("qlora", "lora", "adalora", "longlora")

    @property
    def evaluates_while_training(self) -> bool:
        return self.eval_each_epoch or self.keep_best or self.early_stopping_patience is not None

    @property
    def ranks(self) -> int:
        return self.gpus * self.nodes


class Tier(Training, Tokens):
    """Its own keys name the base model, or change how a run is carried out and not what it computes."""

    model: str = Field(
        min_length=1, description="A Hub id or a folder. With `start_from` it may be left out."
    )
    revision: str | None = Field(None, description="A branch, tag or commit on the Hub. Null is `main`.")
    trust_remote_code: bool = Field(False, description="Allow the model's own Python code to run.")
    start_from: str | None = Field(
        None, min_length=1, description="A tier, or a folder with an adapter or a model, to go on training."
    )
    teacher: Name | None = Field(None, description="The tier that `objective: distill` learns from.")
    distill_top_k: int = Field(16, ge=1, description="How many of the teacher's likeliest tokens are kept.")
    continue_finished: bool = Field(
        False, description="When only `num_epochs` was raised, go on from the finished run."
    )
    save_steps: int = Field(500, ge=1, description="Steps between checkpoints, or 30 minutes if sooner.")
    keep_checkpoints: int = Field(3, ge=1, description="How many of the newest checkpoints stay on disk.")
    replay_points: int = Field(8, ge=0, description="Checkpoints kept for `tiertune replay`. 0 turns it off.")
    threads: int | None = Field(None, ge=1, description="CPU threads. Null is all that the process may use.")
    gradient_checkpointing: bool | None = Field(
        None, description="Null turns it on only where memory is short."
    )
    report_to: list[Literal["tensorboard", "wandb"]] = Field(
        [], description="Trackers that also get the metrics."
    )
    resources: Resources = Field(default_factory=Resources)
    # `load_config` writes it out as further tiers, so no loaded tier and no record has one.
    sweep: dict[str, list[Any]] | None = Field(
        None, exclude=True, description="Lists of values, by key. Each combination becomes one more tier."
    )

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        if self.sharding == "fsdp" and (
            (self.method, self.optimizer) != ("full", "adamw") or self.ranks == 1
        ):
            raise ValueError("`sharding: fsdp` needs `method: full`, `optimizer: adamw` and several ranks.")
        if self.backend == "unsloth" and (self.task != "chat" or self.method not in ("qlora", "lora")):
            raise ValueError("`backend: unsloth` trains `task: chat` with qlora or lora. Use `transformers`.")
        if self.batching == "packed" and (self.task, self.fast_path, self.sharding) != ("chat", True, "ddp"):
            raise ValueError("`batching: packed` needs `task: chat`, `fast_path: true` and `sharding: ddp`.")
        if (SCORED_BY[self.objective] == "teacher") != (self.teacher is not None):
            raise ValueError("`teacher` and `objective: distill` go together. Set both, or neither.")
        if (self.use_dora or self.use_rslora or self.loraplus_lr_ratio) and self.method not in (
            "qlora",
            "lora",
        ):
            raise ValueError(
                "`use_dora`, `use_rslora` and `loraplus_lr_ratio` need `method: qlora` or `lora`."
            )
        if self.scheduler_options and self.scheduler == "constant":
            raise ValueError("`scheduler: constant` takes no `scheduler_options`.")
        if self.use_dora and self.backend == "unsloth":
            raise ValueError("Unsloth's kernels leave DoRA out. Set `backend: transformers`.")
        if self.continue_finished and self.method == "adalora":
            raise ValueError("AdaLoRA has spent its rank budget when it ends. Remove `continue_finished`.")
        if self.adalora_initial_r is not None and self.adalora_initial_r < self.lora_r:
            raise ValueError("AdaLoRA only prunes, so `adalora_initial_r` must be at least `lora_r`.")
        if self.method == "longlora" and self.task != "chat":
            raise ValueError("`method: longlora` needs `task: chat`.")
        if self.method == "longlora" and SCORED_BY[self.objective] == "start":
            raise ValueError(
                f"`objective: {self.objective}` would compare LongLoRA's shifted attention with the full "
                "attention of its reference. Set `method: lora`, and start from a merged model."
            )
        return self

    @model_validator(mode="after")
    def _refuse_what_ranks_cannot_share(self) -> Self:
        count = self.sequence_parallel
        if self.ranks % count:
            raise ValueError(
                f"`sequence_parallel: {count}` needs `gpus` times `nodes` to be a multiple of {count}."
            )
        ruled_out = {
            f"task: {self.task}": self.task != "chat",
            "backend: unsloth": self.backend == "unsloth",
            "sharding: fsdp": self.sharding == "fsdp",
            "batching: padded": self.batching == "padded",
            "fast_path: false": not self.fast_path,
        }
        if count > 1 and (found := [setting for setting, is_set in ruled_out.items() if is_set]):
            raise ValueError(f"`sequence_parallel` does not work with `{found[0]}`. Remove one of them.")
        return self
