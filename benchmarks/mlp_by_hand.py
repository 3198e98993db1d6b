"""Many MLPs with one hidden layer in PyTorch, with their gradient written out."""

import torch


def initial(width: int, inputs: int, hidden: int, classes: int) -> list[torch.Tensor]:
    """LeCun's normal weights and zero biases for `width` models."""
    weights = []
    for fan, outputs in ((inputs, hidden), (hidden, classes)):
        spread = fan**-0.5
        weights += [spread * torch.randn(width, fan, outputs), torch.zeros(width, 1, outputs)]
    return weights


def step(
    weights: list[torch.Tensor],
    x: torch.Tensor,
    y: torch.Tensor,
    learning_rate: float,
    rows: torch.Tensor,
) -> None:
    """One step of SGD, in place, on the minibatches `rows` [models, batch size]."""
    first, first_bias, second, second_bias = weights
    inputs, rate = x[rows], -learning_rate / rows.shape[1]
    hidden = torch.baddbmm(first_bias, inputs, first).relu_()
    error = torch.baddbmm(second_bias, hidden, second).softmax(-1)
    error.scatter_add_(2, y[rows][..., None], error.new_full((*rows.shape, 1), -1))
    back = torch.ops.aten.threshold_backward(error @ second.mT, hidden, 0)
    second.baddbmm_(hidden.mT, error, alpha=rate)
    first.baddbmm_(inputs.mT, back, alpha=rate)
    second_bias.add_(error.sum(1, keepdim=True), alpha=rate)
    first_bias.add_(back.sum(1, keepdim=True), alpha=rate)
