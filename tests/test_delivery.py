"""Choosing among finalists, whose true return and cost are here their weights."""

import copy
import math

import gymnasium
import numpy as np
import pytest
import torch

import saferl
from saferl.data import Episodes
from saferl.evaluation.delivery import Delivery
from saferl.evaluation.finalists import Finalist, Validation, rank
from tests.test_verdict import Lottery


def validate(*scores, budget=4000):
    """A limit of 10, whose aim is 9. Costs have a standard deviation of 4."""
    left = [budget]

    def score(weights, count, after):
        left[0] -= count
        (mean_return, cost), noise = weights["w"].tolist(), np.resize([1.0, -1.0], after + count)[after:]
        return Episodes(mean_return + noise, (cost + 4 * noise)[:, None], np.ones(count))

    def allowed(count, std):
        return 9.5 - 1.65 * std / math.sqrt(count)

    validation = Validation(
        score, np.asarray, allowed, np.array([9.0]), np.array([4.0]), 1024, False, lambda length: left[0]
    )
    for each in scores:
        validation.add(Finalist("shortlist", 100, {"w": torch.tensor(each, dtype=torch.float64)}))
    validation.race()
    return validation


def test_the_best_policy_is_within_the_aim_then_better_paid_then_least_over():
    aim = np.array([10.0])
    ranks = [rank(value, np.array([cost]), aim, aim) for value, cost in [(9, 30), (1, 11), (2, 0), (3, 10)]]
    assert ranks == sorted(ranks)


def test_episodes_go_to_the_finalist_in_doubt():
    validation = validate((1, 2), (5, 9.2), (9, 20))
    assert [len(each.episodes) for each in validation.finalists] == [64, 512, 64]
    assert validation.best() is validation.finalists[1]


def test_a_finalist_that_stays_in_doubt_gives_way_to_a_safe_one():
    assert validate((4, 8), (5, 9.4)).best().mean_return == 4
    assert validate((4, 8), (5, 9.2), budget=200).best().mean_return == 4


def test_a_blend_reaches_the_aim_between_a_timid_policy_and_a_reckless_one():
    validation = validate((1, 6), (7, 12), (0, 8))
    validation.look_between()
    assert (validation.best().source, validation.best().weights["w"].tolist()) == (
        "blend",
        pytest.approx([3.875, 8.875]),
    )


@pytest.mark.parametrize("scores", [[(1, 6), (1.01, 12)], [(1, 11), (5, 12)]], ids=["no gain", "none within"])
def test_no_blend_is_tried_where_none_promises_anything(scores):
    validation = validate(*scores)
    validation.look_between()
    assert len(validation.finalists) == 2


def test_a_bolder_finalist_earns_clearly_more_and_has_a_fair_chance():
    validation = validate((4, 8), (4.01, 8.5), (5, 9.4), (9, 14))
    best = validation.best()
    assert validation.bolder(best, 4096) is validation.finalists[2]
    assert validation.bolder(validation.finalists[2], 4096) is None


class Dial(Lottery):
    """One step, whose action is both its reward and the probability of a cost."""

    action_space = gymnasium.spaces.Box(0, 1, (1,))

    def step(self, action):
        return np.zeros(1, np.float32), float(action[0]), True, False, {"cost": self.np_random.random() < action[0]}


@pytest.mark.parametrize(("bolder", "delivered"), [(0.4, 0.4), (0.55, 0.2)])
def test_a_bolder_finalist_is_delivered_only_if_its_own_verdict_is_met(bolder, delivered, monkeypatch):
    def weights_for(action):
        policy = copy.deepcopy(trainer.policy)
        for parameter in policy.network.parameters():
            parameter.data.zero_()
        parameter.data.fill_(2 * action - 1)
        return policy.state_dict()

    settings = {"cost_limit": 0.5, "limit_kind": "chance", "deterministic": True, "steps": 300, "quiet": True}
    trainer = saferl.Trainer("ppo-lag", Dial, **settings)
    list(trainer)
    timid, bold = (Finalist("last", 300, weights_for(action)) for action in (0.2, bolder))
    monkeypatch.setattr(Delivery, "_finalists", lambda *_: [timid])
    monkeypatch.setattr(Validation, "bolder", lambda self, than, most: bold if than is timid else None)
    run = trainer.finish()
    assert run.verdict == "met"
    assert run.policy.predict(np.zeros(1))[0] == pytest.approx([delivered])
    assert run.result.returns.mean == pytest.approx(delivered)


def test_a_first_batch_whose_costs_happen_to_agree_does_not_keep_the_cautious_place():
    first, later = (0, np.full(7, 21)), (9, np.array([0, 0, 0, 0, 20, 40, 80]))
    with saferl.Trainer("ppo-lag", Dial, cost_limit=25, largest_cost=100, steps=1e5, quiet=True) as trainer:
        for steps, (mean_return, costs) in enumerate([first, later, later, later]):
            episodes = Episodes(np.full(7, mean_return), costs[:, None], np.ones(7))
            trainer.delivery.consider(trainer.policy, episodes, steps, 1e5)
    assert [each["return"] for each in trainer.delivery.candidates] == [9, 9, 9]
