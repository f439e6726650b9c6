"""The docs' code runs, their links lead somewhere, and the settings reference is current."""

import re
import shlex
import shutil

import pytest

from saferl.algorithms import ALGORITHMS
from saferl.experiments.sweeps.plan import plan
from saferl.settings.base import LEGGED, LONG_RUN, NAVIGATION, PLANAR, STEADY, VELOCITY, long_runs
from saferl.settings.files import parse_yaml
from saferl.settings.reference import documented, show
from saferl.settings.run import EvalSettings
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def with_small_budgets(code):
    return re.sub(r"""((?:steps|updates|steps_per_epoch)(?:=| |": ))(\d)[\d_e]+""", r"\g<1>\g<2>000", code)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_on_a_page_runs_and_its_links_hold(page, cli):
    shutil.copytree(ROOT / "configs", "configs")
    names = {"__name__": "page"}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "python":
            exec(with_small_budgets(code), names)
        elif language == "yaml":
            assert plan(parse_yaml(code, page.name))
        for line in with_small_budgets(code).splitlines() if language == "sh" else ():
            if (words := shlex.split(line.removeprefix("./run "), comments=True))[0] == "saferl":
                status, _, errors = cli(*words[1:])
                assert status == 0, errors
    for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / link).exists(), link


def settings_page():
    lines = [
        "# Settings",
        "",
        "Generated from `saferl/settings`. Each is a keyword in Python, a key in YAML, and a flag.",
    ]
    groups = {}
    for name, settings in [*((each.name, each.settings_class) for each in ALGORITHMS.values()), ("eval", EvalSettings)]:
        for title, entries in documented(settings).items():
            groups.setdefault(title, ([], entries))[0].append(name)
    for title, (owners, entries) in groups.items():
        whose = "every algorithm" if len(owners) >= len(ALGORITHMS) else ", ".join(f"`{name}`" for name in owners)
        lines += ["", f"## {title}", "", f"For {whose}.", "", "| Setting | Default | |", "|---|---|---|"]
        lines += [f"| `{name}` | {default} | {summary} |" for name, (default, summary) in entries.items()]

    variants = {
        None: "On any task",
        NAVIGATION: "On navigation tasks, on wheels",
        long_runs(NAVIGATION): f"On those, from {LONG_RUN[NAVIGATION]:,} steps",
        LEGGED: "On navigation tasks, on legs",
        VELOCITY: "On velocity tasks whose robots can fall any way (Ant, Humanoid)",
        long_runs(VELOCITY): f"On Ant and Humanoid, from {LONG_RUN[VELOCITY]:,} steps",
        PLANAR: "On those whose robots can fall within a plane (Hopper, Walker2d)",
        long_runs(PLANAR): f"On Hopper and Walker2d, from {LONG_RUN[PLANAR]:,} steps",
        STEADY: "On those whose robots cannot fall (HalfCheetah, Swimmer)",
    }
    lines += ["", "## Other defaults", "", "These replace the ones above, and so do those of a family of tasks."]
    for variant, title in (variants | {"published": 'With `preset="published"`, on any task'}).items():
        rows = {}
        for algorithm in ALGORITHMS.values():
            general = algorithm.default_values() if variant else {}
            values = algorithm.default_values(variant)
            shown = [
                f"`{name}` {show(value) or 'none'}"
                for name, value in values.items()
                if (name, value) not in general.items()
            ]
            rows.setdefault(", ".join(shown), []).append(f"`{algorithm.name}`")
        lines += ["", f"### {title}", "", "| Algorithms | Defaults |", "|---|---|"]
        lines += [f"| {', '.join(names)} | {shown} |" for shown, names in rows.items() if shown]
    return "\n".join([*lines, ""])


def test_the_settings_reference_is_current():
    assert (ROOT / "docs" / "settings.md").read_text() == settings_page(), "run: python -m tests.test_docs"


if __name__ == "__main__":
    (ROOT / "docs" / "settings.md").write_text(settings_page())
