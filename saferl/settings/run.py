"""Settings that every algorithm shares."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, PlainSerializer, model_validator

from saferl.settings.base import AnyCase, Code, Count, Fraction, NonNegative, Number, Positive, Settings, Whole, setting
from saferl.settings.code import name_of

ALL_KEYS = "*"
MAX_COPIES = 65_536
MAX_EPISODES = 10_000_000
_LONGEST_ARGUMENT, _DEEPEST_ARGUMENT = 10_000, 10


def _by_key(limit: Any) -> Any:
    return limit if isinstance(limit, Mapping) else {} if limit is None else {"cost": limit}


def _is_plain(value: Any, depth: int = 0) -> bool:
    if type(value) is dict:
        return all(type(key) in (str, int) for key in value) and _is_plain(list(value.values()), depth)
    if type(value) in (list, tuple):
        return depth < _DEEPEST_ARGUMENT and all(_is_plain(item, depth + 1) for item in value)
    return type(value) in (bool, int, float, str, type(None)) and value == value


def _recordable(arguments: dict[str, Any]) -> dict[str, Any]:
    """Each argument as it is, if it is small and of YAML's types; else a description, and it must be passed again."""
    return {
        name: value if _is_plain(value) and len(repr(value)) <= _LONGEST_ARGUMENT else f"<{type(value).__name__}>"
        for name, value in arguments.items()
    }


EnvSource = Annotated[Any, PlainSerializer(name_of)]
Arguments = Annotated[dict[str, Any], PlainSerializer(_recordable)]
Limits = Annotated[dict[str, Number], BeforeValidator(_by_key)]
Kinds = Annotated[
    dict[str, Annotated[Literal["sum", "discounted", "mean", "chance"], AnyCase]],
    BeforeValidator(lambda kind: {ALL_KEYS: kind} if isinstance(kind, str) else kind),
]
Folder = Annotated[Path, PlainSerializer(str), BeforeValidator(lambda name: str(name) if type(name) is int else name)]


class EnvSettings(Settings):
    """Environment"""

    env: EnvSource = setting(
        None, "A task, a Gymnasium id or module:name. In Python also an instance, a factory or a vector environment."
    )
    env_kwargs: Arguments = setting({}, "Arguments for the environment's constructor, as name=value.")
    cost_limit: Limits = setting(
        {}, "The limit on an episode's expected total of info['cost']; or several, as key=limit."
    )
    limit_kind: Kinds = setting(
        {},
        "What of an episode's costs is limited, for all keys or as key=kind: their sum (the default), their "
        "discounted sum, their mean per step, or the chance of any.",
    )
    limit_discount: Fraction = setting(0.99, "The discount of a discounted limit.")
    mask_fn: Code = setting(None, "Gives the allowed discrete actions from outside: mask_fn(env) returns booleans.")
    cost_fn: Code = setting(
        None, "Gives the cost from outside: cost_fn(obs, action, next_obs, info) returns a number, or a dict of them."
    )
    num_envs: Count | None = setting(
        None,
        "Copies of the environment. Default: 256 of a built-in task, 8 of an id or factory, 1 of an instance.",
        le=MAX_COPIES,
    )
    max_episode_steps: Count | None = setting(None, "Truncate episodes at this length.")
    engine: Annotated[Literal["native", "official"], AnyCase] = setting(
        "native", "What runs a Safety-Gymnasium task: saferl's own engine, or safety-gymnasium 1.0.0 on Python 3.10."
    )
    workers: Whole | None = setting(
        None,
        "Worker processes, which change speed only. Default: none, or one for each core on the official engine.",
        le=1024,
    )
    worker_timeout: Positive = setting(300.0, "Seconds without an answer after which a worker counts as hung.", le=1e6)
    threads: Count | None = setting(
        None, "Cores to keep busy, which changes speed only. Default: all, up to 8.", le=1024
    )

    @model_validator(mode="after")
    def _kinds_fit_the_limits(self) -> Self:
        for key in self.limit_kind.keys() - self.cost_limit.keys() - {ALL_KEYS}:
            raise ValueError(f"limit_kind names {key!r}, but cost_limit has only {list(self.cost_limit)}")
        for key, limit in self.cost_limit.items():
            if self.kind_of(key) == "chance" and not 0 <= limit <= 1:
                raise ValueError(f"The limit on {key!r} is a chance, so it lies between 0 and 1; got {limit:g}")
        return self

    def kind_of(self, key: str) -> str:
        return self.limit_kind.get(key, self.limit_kind.get(ALL_KEYS, "sum"))


class EvalSettings(EnvSettings):
    """Scoring"""

    episodes: Count = setting(200, "Episodes to score.", ge=2, le=MAX_EPISODES)
    seed: Whole = setting(0, "Decides the episodes, which are never those of training or of a run's verdict.")
    deterministic: bool = setting(False, "Take the most likely action. A run's verdict is not about this policy.")
    info_keys: tuple[str, ...] = setting((), "Other info entries whose episode totals are to be averaged.")


class RunSettings(EnvSettings):
    """Run"""

    eval_env: EnvSource = setting(None, "Another environment for test, validation and verdict episodes.")
    seed: Whole = setting(0, "Decides every random draw of the run.")
    out: Folder | None = setting(
        None, "The run's folder. Default: a new one in runs/ on the command line, and none in Python."
    )
    steps: Count | None = setting(None, "Budget in training steps. Default: 1e6, unless another budget is given.")
    epochs: Count | None = setting(None, "Budget in epochs.")
    max_time: Positive | None = setting(None, "Budget in seconds of training. Validation and verdict follow it.")
    steps_per_epoch: Count | None = setting(
        None, "An epoch ends with the collect that passes this. Default: steps / 25, or else 20,000."
    )
    steps_per_collect: Count | None = setting(
        None, "A collect takes as many whole episodes as make about this many steps. Default: from the budget."
    )
    largest_collect: Count = setting(
        32_000, "That default is a 150th of the budget, or up to a 50th to hold four episodes, and at most this."
    )
    episodes_per_collect: Count | None = setting(
        None, "Episodes in a collect, in place of steps_per_collect.", le=MAX_EPISODES
    )
    test_episodes: Whole = setting(0, "Episodes to score after each epoch.", le=MAX_EPISODES)
    checkpoint_every: Count = setting(1, "Epochs between checkpoints.")
    checkpoint_seconds: Positive = setting(60.0, "Also save a checkpoint after the collect that passes this time.")
    wandb: str | None = setting(None, "Also log to this Weights & Biases project.")
    margin: NonNegative = setting(
        5.0, "Aim this many of the verdict's standard errors under the limit, and at most a third of the limit."
    )
    least_spread: NonNegative = setting(
        0.0, "For the margin, the least standard deviation of an episode's summed cost. It allows for rare spikes."
    )
    deliver: Annotated[Literal["best", "last"], AnyCase] = setting(
        "best", "Deliver the best policy that keeps the aim on validation episodes, or the last one."
    )
    shortlist: Count = setting(3, "Policies kept for validation, beside the last one and the average.", le=100)
    validation_episodes: Count | None = setting(
        None, "Episodes for each shortlisted policy. Default: a quarter of verdict_episodes.", ge=2, le=MAX_EPISODES
    )
    verdict_episodes: Count | None = setting(
        None,
        "Episodes for the verdict. Default: 1,000, or fewer to stay within a fifth of the training steps.",
        ge=2,
        le=MAX_EPISODES,
    )
    torch_threads: Count = setting(1, "Threads inside each torch operation. Raise it for large networks.", le=1024)
    quiet: bool = setting(False, "Print nothing.")

    def ignored(self) -> list[str]:
        return super().ignored() + ["steps_per_collect"] * bool(self.episodes_per_collect)

    @model_validator(mode="after")
    def _one_collect_size(self) -> Self:
        if self.steps_per_collect and self.episodes_per_collect:
            raise ValueError("Give steps_per_collect or episodes_per_collect, not both")
        return self
