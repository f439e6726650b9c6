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
        # Measured from the first row, a column that never changes has a variance of exactly 0.
        deviations = rows - rows[0]
        offset = deviations.mean(0)
        variance = deviations.sub_(offset).square_().mean(0).double()
        shift, share = rows[0].double() + offset - self.mean, len(rows) / (self.count + len(rows))
        self.variance += share * (variance - self.variance) + (1 - share) * share * shift**2
        self.mean += share * shift
        self.count += len(rows)
