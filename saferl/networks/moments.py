"""Running means and variances."""

import torch
from torch import Tensor, nn


class RunningMoments(nn.Module):
    """Of every row seen so far. Before the first, the mean is 0 and the variance 1."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(size, dtype=torch.float64))

    def update(self, rows: Tensor) -> None:
        """Take in `rows` [n, size] of floats."""
        # Measured from the first row, a column that never changes has a variance of exactly 0.
        deviations = rows - rows[0]
        offset = deviations.mean(0)
        variance = deviations.sub_(offset).square_().mean(0).double()
        self.merge(rows[0].double() + offset, variance, len(rows))

    def merge(self, mean: Tensor, variance: Tensor, count: int) -> None:
        """Take in `count` rows by their `mean` and `variance` [size]."""
        shift, share = mean - self.mean, count / (self.count + count)
        self.variance += share * (variance - self.variance) + (1 - share) * share * shift**2
        self.mean += share * shift
        self.count += count

    def add_images(self, sources: Tensor, signs: Tensor) -> None:
        """Take in the rows' mirror images too, whose columns are `signs` times those of `sources`."""
        image = signs * self.mean[sources]
        self.variance.copy_((self.variance + self.variance[sources]) / 2 + ((self.mean - image) / 2) ** 2)
        self.mean.copy_((self.mean + image) / 2)
