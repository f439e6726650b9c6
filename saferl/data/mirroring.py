"""Mirror images of collected steps."""

from collections.abc import Callable

import numpy as np
from tianshou.data import Batch

from saferl.envs.mirror import Mirror


def with_images(batch: Batch, mirror: Mirror) -> Batch:
    """A collector's episodes, and after them their mirror images."""
    images: dict[str, Callable[[np.ndarray], np.ndarray]]
    images = {"obs": mirror.observations, "obs_next": mirror.observations, "act": mirror.actions}
    images["episode"] = lambda numbers: numbers + np.ptp(numbers) + 1
    return Batch({name: np.concatenate([rows, images.get(name, np.asarray)(rows)]) for name, rows in batch.items()})


def mirror_alternate(rows: Batch, mirror: Mirror) -> None:
    """Replace every other row of a sample from the replay by its mirror image."""
    for name, reflect in (("obs", mirror.observations), ("obs_next", mirror.observations), ("act", mirror.actions)):
        rows[name][::2] = reflect(rows[name][::2])
