"""From a sweep's description to its runs, with every mistake found before the first one starts."""

import hashlib
import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from gymnasium.envs.registration import EnvSpec

from saferl.algorithms import ALGORITHMS, find_algorithm
from saferl.errors import SaferlError, SettingsError, suggest
from saferl.experiments.sweeps.code import digest, library_digest, modules_behind, registration, user_sources
from saferl.settings.files import plain_keys
from saferl.settings.fingerprint import Fingerprint
from saferl.settings.recorded import is_description, is_small_and_plain
from saferl.settings.run import EvalSettings
from saferl.settings.secrets import scrub
from saferl.settings.start import START_SOURCES
from saferl.storage.folder import SPEED_SETTINGS, RunFolder, without_secrets
from saferl.storage.trust import ARGUMENTS, names_code

MAX_RUNS = 10_000
_SECTIONS = ("grid", "variants", "final_scoring")
_SCORING = ("engine", "episodes", "seed")
_OF_THE_ENV = ("env", "eval_env", "cost_fn", "mask_fn")
_OF_THE_LIMIT = ("cost_limit", "at_least", "limit_kind", "limit_level", "limit_discount")
# A report shows these as a run's task, its seed and its limit.
NOT_OF_THE_METHOD = ("env", "env_kwargs", "eval_env", "engine", "seed", *_OF_THE_LIMIT)
Sources = dict[str, str]  # users' modules by relative path, in hexadecimal


@dataclass(frozen=True)
class Job:
    folder: str  # a plain name, which ends in a digest of all that decides the result
    label: str
    settings: dict[str, Any]  # with the algorithm, and with secrets
    sources: Sources
    registrations: list[EnvSpec]
    digests: dict[str, str]  # of the method's `code`, and of the `inputs`: the environment, warm start and data
    scoring: dict[str, object] | None

    @property
    def cores(self) -> int:
        return max(self.settings.get(name) or 1 for name in ("threads", "torch_threads", "workers"))

    def to_dict(self) -> dict[str, object]:
        """As in `sweep.json`."""
        return {"label": self.label, **self.digests, "settings": without_secrets(self.settings)}


class _Variant(NamedTuple):
    settings: dict[str, Any]
    grid: dict[str, Any]
    scoring: dict[str, object] | None


def _variant(label: object, given: object, common: _Variant, shared: Mapping[str, object]) -> _Variant:
    """Its own grid adds to the `common` one, and its own final scoring replaces that."""
    own = plain_keys(given or {}, f"Variant {label!r}")
    grid = common.grid | plain_keys(own.pop("grid", None) or {}, "grid")
    scoring = _scoring(own.pop("final_scoring")) if "final_scoring" in own else common.scoring
    for name, values in grid.items():
        if not isinstance(values, list | tuple | range) or not values:
            raise SettingsError(f"grid: {name} must be a list of values, such as [0, 1, 2]; got {values!r:.60}.")
        if name in own or (name in shared and name in common.grid):
            raise SettingsError(f"{name} is in the grid, and is also given outside it.")
    return _Variant(own, grid, scoring)


def slug(text: str) -> str:
    """Text as part of a file's name."""
    return re.sub(r"[^A-Za-z0-9]+", "-", text).strip("-")[:40] or "run"


def plan(description: Mapping[str, object]) -> list[Job]:
    shared = plain_keys(dict(description), "The sweep")
    grid, variants, scoring = (shared.pop(name, None) for name in _SECTIONS)
    if not isinstance(variants or {}, dict):
        raise SettingsError("variants must map each label to its settings.")
    common = _Variant({}, plain_keys(grid or {}, "grid"), _scoring(scoring))
    variants = {str(label): _variant(label, own, common, shared) for label, own in (variants or {"": {}}).items()}
    if (count := sum(math.prod(map(len, each.grid.values())) for each in variants.values())) > MAX_RUNS:
        raise SettingsError(f"The sweep has {count:,} runs, and may have at most {MAX_RUNS:,}.")

    jobs: dict[str, Job] = {}
    unused = {*shared, *(name for each in variants.values() for name in each.grid)}
    sources_of, digest_of = cache(user_sources), cache(_files_digest)
    points = (
        (label, each, dict(zip(each.grid, values, strict=True)))
        for label, each in variants.items()
        for values in itertools.product(*each.grid.values())
    )
    for label, (own, _, scoring), point in points:
        try:
            settings = _settings_of(shared | point, own)
            job = _job(label, point, settings, sources_of, digest_of, scoring)
        except SaferlError as error:
            where = [*([f"variant {label!r}"] if label else []), *(f"{name}={value}" for name, value in point.items())]
            told = f"In the run with {', '.join(where) or 'these settings'}: {error}"
            raise SettingsError(scrub(told, shared | point | own)) from error
        unused -= settings.keys()
        first = jobs.setdefault(job.folder, job)
        if any(first.settings.get(name) != settings.get(name) for name in ARGUMENTS):
            raise SettingsError(
                "Two runs differ only in a secret, which is not recorded. Make each a labelled variant."
            )
    for name in unused:
        known = [*_SECTIONS, *(name for job in jobs.values() for name in _fields(job.settings["algorithm"]))]
        raise SettingsError(f"No algorithm in this sweep has the setting {name!r}.{suggest(name, known)}")
    return list(jobs.values())


def _fields(algorithm: str) -> Iterator[str]:
    yield from find_algorithm(algorithm).settings_class.model_fields


def _settings_of(common: dict[str, object], own: dict[str, object]) -> dict[str, object]:
    """Checked and in plain types. Of the `common` settings, an algorithm takes those that it has."""
    name = (common | own).get("algorithm")
    if not isinstance(name, str):
        raise SettingsError("name the algorithm, by a built-in name or as module:name.")
    algorithm = find_algorithm(name)
    given = {key: value for key, value in common.items() if key in algorithm.settings_class.model_fields} | own
    given.pop("algorithm", None)
    if "out" in given:
        raise SettingsError("a run cannot have an out of its own.")
    checked = algorithm.read_settings(given)
    settings = checked.model_dump(include=checked.model_fields_set | {"env", "seed"})
    for key, value in settings.items():
        if key in ARGUMENTS and all(map(is_small_and_plain, getattr(checked, key).values())):
            settings[key] = getattr(checked, key)
        elif is_description(value):
            raise SettingsError(f"{key} is {value}, but a sweep takes only plain values, and code as module:name.")
    return {"algorithm": name if ":" in name else algorithm.name} | settings


def _scoring(given: object) -> dict[str, object] | None:
    if given is None:
        return None
    values = plain_keys(given, "final_scoring")
    for name in values.keys() - set(_SCORING):
        raise SettingsError(f"final_scoring takes {', '.join(_SCORING)}, not {name!r}.")
    return EvalSettings(**values).model_dump(include=set(_SCORING))


def _label(variant: str, point: Mapping[str, object], recorded: Mapping[str, object]) -> str:
    name = find_algorithm(given := str(recorded["algorithm"])).name
    name = given if name in ALGORITHMS else name  # a user's algorithm may have a built-in one's name
    varied = [f"{key}={recorded[key]}" for key in point if key in recorded.keys() - {"algorithm", *NOT_OF_THE_METHOD}]
    return ", ".join([*([name] if "algorithm" in point or not variant else []), *filter(None, [variant]), *varied])


def _files_digest(source: str) -> list[str]:
    """Of what a run starts from: a file, a run's policy, or a folder of data."""
    path = RunFolder(source).policy if RunFolder(source).policy.is_file() else Path(source)
    files = [file for file in (sorted(path.rglob("*")) if path.is_dir() else [path]) if file.is_file()]
    return list(map(_file_digest, files))


def _file_digest(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _job(
    variant: str,
    point: Mapping[str, object],
    settings: dict[str, object],
    sources_of: Callable[[tuple[str, ...]], Sources],
    digest_of: Callable[[str], list[str]],
    scoring: dict[str, object] | None,
) -> Job:
    recorded = without_secrets(settings)
    label = scrub(_label(variant, point, recorded), settings)
    specs = [spec for name in ("env", "eval_env") if (spec := registration(str(settings.get(name) or "")))]
    code = {name: str(value) for name, value in settings.items() if names_code(name, value)}
    of_the_method = sources_of(tuple(value for name, value in code.items() if name not in _OF_THE_ENV))
    of_the_env = sources_of(
        (*(code[name] for name in _OF_THE_ENV if name in code), *itertools.chain(*map(modules_behind, specs)))
    )
    starts = [digest_of(str(settings[name])) for name in START_SOURCES if settings.get(name)]
    digests = {
        "code": digest([library_digest(), of_the_method]),
        "inputs": digest([of_the_env, Fingerprint(specs).digest, starts]),
    }
    identity = digest([label, {name: recorded[name] for name in recorded.keys() - {*SPEED_SETTINGS}}, digests])
    folder = f"{slug(label)}-{slug(str(settings['env']))}-seed{settings['seed']}-{identity}"
    return Job(folder, label, settings, of_the_method | of_the_env, specs, digests, scoring)
