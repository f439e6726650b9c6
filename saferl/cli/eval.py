"""Score a run's policy on fresh episodes. The environment and limits are the run's, unless flags say otherwise."""

import json
from collections.abc import Sequence

from saferl.cli import flags
from saferl.settings.run import EvalSettings
from saferl.training.folder import RunFolder
from saferl.training.trust import trusted_settings


def main(arguments: Sequence[str]) -> None:
    parser = flags.Parser("eval", __doc__, usage="saferl eval RUN [flags]")
    parser.add_argument("run", metavar="RUN", help="The run's folder.")
    parser.add_argument("--last", action="store_true", help="Score the last policy, not the delivered one.")
    parser.add_argument("--json", action="store_true", help="Print JSON.")
    flags.add_import(parser)
    flags.add_settings(parser, EvalSettings)
    parsed, given = flags.parse(parser, flags.plain_flags(arguments), EvalSettings)
    EvalSettings(**given)

    config = RunFolder(parsed.run).read_config()
    config["env"] = config.get("eval_env") or config.get("env")
    names = ["env", "env_kwargs", "cost_fn", "num_envs", "engine", "network"]
    settings = (
        trusted_settings({name: config[name] for name in names if name in config and name not in given}, parsed.imports)
        | given
    )

    from saferl.training.console import describe, plain_console
    from saferl.training.evaluation import evaluate
    from saferl.training.policy_file import load

    policy = load(parsed.run, last=parsed.last, network=settings.pop("network", None))
    evaluation = evaluate(policy, **settings)
    if parsed.json:
        print(json.dumps(evaluation.to_dict(), indent=2))
    else:
        plain_console().print(describe(evaluation))
