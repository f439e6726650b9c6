"""A collect-and-update loop written by hand, with a custom network: python examples/own_loop.py"""

import torch
from torch import Tensor, nn

import saferl
from saferl.constraints import PIDRule
from saferl.data import Collector, Episodes
from saferl.learners import Lagrangian, PPOLearner
from saferl.networks import Policy
from saferl.settings import PPOSettings

TASK, LIMIT, AIM = "OracleRoad-v0", 2.0, 1.85


class Residual(nn.Module):
    """Any module from [n, inputs] to [n, outputs] will do. The policy and the critics each get one."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(inputs, 48), nn.Linear(48, outputs)
        self.block = nn.Sequential(nn.LayerNorm(48), nn.Linear(48, 48), nn.GELU())

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.first(features)
        return self.last(hidden + self.block(hidden))


def main(collects: int = 80) -> Policy:
    torch.manual_seed(0)
    env = saferl.make_batched(TASK)
    settings = PPOSettings(network=Residual)
    policy = Policy(env.observation_space, env.action_space, settings)
    learner = PPOLearner(policy, Lagrangian(PIDRule()), costs=1, settings=settings)
    collector = Collector(env, seed=0)

    for collect in range(collects):
        batch = collector.collect(policy, episodes=200)  # a tianshou Batch
        stats = learner.learn(batch, cost_limit=AIM, progress=collect / collects)
        if collect % 10 == 0:
            episodes = Episodes.of(batch)
            print(f"return {episodes.returns.mean():.2f}  cost {episodes.costs.mean():.2f}  λ {stats['lambda'][0]:.2f}")

    print("verdict:", saferl.evaluate(policy, TASK, episodes=1000, cost_limit=LIMIT).verdict)
    return policy


if __name__ == "__main__":
    main()
