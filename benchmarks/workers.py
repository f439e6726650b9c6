"""Two workers against one, on an environment that computes for 1 ms a step: python -m benchmarks.workers"""

import time

import gymnasium

import saferl


class Slow(gymnasium.Wrapper):
    def __init__(self) -> None:
        super().__init__(gymnasium.make("Pendulum-v1"))

    def step(self, action: object) -> tuple:
        until = time.process_time() + 1e-3
        result = super().step(action)
        while time.process_time() < until:
            pass
        return result


def training_seconds(workers: int) -> float:
    trainer = saferl.Trainer("ppo", Slow, workers=workers, episodes_per_collect=8, steps=8000, quiet=True)
    with trainer:
        list(trainer)
        return trainer.budget.seconds


if __name__ == "__main__":
    training_seconds(2)  # loads the compiled kernels
    one, two = training_seconds(1), training_seconds(2)
    print(f"one worker: {one:.1f} s; two: {two:.1f} s; {one / two:.2f} ×")
