"""PyTorch's two ways: one model at a time on its fused kernels, and `torch.func.vmap`."""

import itertools
import math

import torch
from torch import nn
from workloads import LEARNING_RATE, Contender, Workload


class CharLSTM(nn.Module):
    def __init__(self, *, fused: bool):
        super().__init__()
        self.fused = fused
        self.embed, self.lstm = nn.Embedding(100, 8), nn.LSTM(8, 256, num_layers=2)
        self.head = nn.Linear(256, 100)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.embed(tokens.T)
        return self.head(self.lstm(x)[0] if self.fused else self._unfused(x)).transpose(0, 1)

    def _unfused(self, x: torch.Tensor) -> torch.Tensor:
        """The fused kernel has no rule for vmap."""
        for input_kernel, hidden_kernel, *biases in self.lstm.all_weights:
            h = c = x.new_zeros(x.shape[1], 256)
            outputs = []
            for driven in nn.functional.linear(x, input_kernel, sum(biases)).unbind():
                i, f, g, o = (driven + h @ hidden_kernel.T).chunk(4, -1)
                c = f.sigmoid() * c + i.sigmoid() * g.tanh()
                h = o.sigmoid() * c.tanh()
                outputs.append(h)
            x = torch.stack(outputs)
        return x


def configure(cores: int) -> None:
    """The threads and arithmetic that XLA has by default."""
    torch.set_num_threads(cores)
    torch.set_flush_denormal(True)
    torch.set_float32_matmul_precision("high" if torch.cuda.is_available() else "highest")
    torch.backends.cudnn.benchmark = True


def build(workload: Workload, *, alone: bool) -> nn.Module:
    if workload.name == "lstm":
        return CharLSTM(fused=alone)
    if workload.name != "tinynet":
        inputs, (hidden,), classes = workload.model.args
        return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(True), nn.Linear(hidden, classes))
    layers = []
    for depth, (inputs, width) in enumerate(itertools.pairwise([3, 64, 64, 128, 128])):
        layers += [nn.Conv2d(inputs, width, 3, padding=1), nn.GroupNorm(8, width), nn.ReLU(True)]
        layers += [nn.MaxPool2d(2)] * (depth % 2)
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 100))
    return model.to(memory_format=torch.channels_last) if alone else model


def one_at_a_time(workload: Workload, device: str) -> Contender:
    model, (x, y) = build(workload, alone=True).to(device), _data(workload, device)
    optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE, fused=True)

    def run() -> None:
        for _ in range(workload.epochs):
            for rows in torch.randperm(len(y), device=device).split(workload.batch_size):
                optimizer.zero_grad()
                _loss(model(_channels_first(x[rows])), y[rows]).backward()
                optimizer.step()
        next(model.parameters()).sum().item()  # Waits for the device.

    return Contender(run, workload.examples * workload.epochs)


def vmapped(workload: Workload, device: str, width: int) -> Contender:
    models = [build(workload, alone=False).to(device) for _ in range(width)]
    weights = {name: w.detach() for name, w in torch.func.stack_module_state(models)[0].items()}
    x, y = _data(workload, device)
    # No more work than the product does. Every epoch runs at the same rate.
    replicas = workload.replicas[device != "cpu"]
    epochs = min(workload.epochs, math.ceil(workload.epochs * replicas / (2 * width)))

    @torch.func.vmap
    @torch.func.grad
    def gradients(weights: dict, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return _loss(
            torch.func.functional_call(models[0], weights, _channels_first(x).contiguous()), y
        )

    def run() -> None:
        for _ in range(epochs):
            orders = torch.stack([torch.randperm(len(y), device=device) for _ in range(width)])
            for rows in orders.split(workload.batch_size, 1):
                for name, gradient in gradients(weights, x[rows], y[rows]).items():
                    weights[name].sub_(gradient, alpha=LEARNING_RATE)
        next(iter(weights.values())).sum().item()

    return Contender(run, width * epochs * len(y))


def _data(workload: Workload, device: str) -> list[torch.Tensor]:
    return [torch.tensor(array, device=device) for array in workload.data(workload.examples)]


def _channels_first(x: torch.Tensor) -> torch.Tensor:
    """PyTorch's order of axes. The memory stays channels-last."""
    return x.permute(0, 3, 1, 2) if x.ndim == 4 else x


def _loss(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return nn.functional.cross_entropy(logits.flatten(0, -2), labels.flatten())
