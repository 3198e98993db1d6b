"""PyTorch's ways: one model at a time or many under `torch.func.vmap`, eager or compiled."""

import functools
import itertools
import math
from collections.abc import Callable

import mlp_by_hand
import torch
from torch import nn
from workloads import Contender

from jaxaudit.selftest.workloads import LEARNING_RATE, Workload


def lstm_cell(gates: torch.Tensor, c: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    i, f, g, o = gates.chunk(4, -1)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return o.sigmoid() * c.tanh(), c


class CharLSTM(nn.Module):
    """Without a `cell` it uses PyTorch's fused kernel, which has no rule for vmap."""

    def __init__(self, cell: Callable | None):
        super().__init__()
        self.cell = cell
        self.embed, self.lstm = nn.Embedding(100, 8), nn.LSTM(8, 256, num_layers=2)
        self.head = nn.Linear(256, 100)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.embed(tokens.T)
        return self.head(self._by_cell(x) if self.cell else self.lstm(x)[0]).transpose(0, 1)

    def _by_cell(self, x: torch.Tensor) -> torch.Tensor:
        for input_kernel, hidden_kernel, *biases in self.lstm.all_weights:
            h = c = x.new_zeros(x.shape[1], 256)
            outputs = []
            for driven in nn.functional.linear(x, input_kernel, sum(biases)).unbind():
                h, c = self.cell(torch.addmm(driven, h, hidden_kernel.T), c)
                outputs.append(h)
            x = torch.stack(outputs)
        return x


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int):
        super().__init__()
        stride = 1 if inputs == outputs else 2
        first, second = _unit(inputs, outputs, 3, stride), _unit(outputs, outputs, 3, 1)
        self.main = nn.Sequential(first, nn.ReLU(True), second)
        self.shortcut = nn.Identity() if stride == 1 else _unit(inputs, outputs, 1, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.main(x).add_(self.shortcut(x)).relu_()


def _unit(inputs: int, outputs: int, side: int, stride: int) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


def resnet(width: int = 64) -> nn.Module:
    widths = [width * factor for factor in (1, 1, 1, 2, 2, 4, 4, 8, 8)]
    blocks = itertools.starmap(Block, itertools.pairwise(widths))
    return _with_head([_unit(3, width, 3, 1), nn.ReLU(True), *blocks], widths[-1], 10)


def tinynet() -> nn.Module:
    layers = []
    for depth, (inputs, width) in enumerate(itertools.pairwise([3, 64, 64, 128, 128])):
        layers += [nn.Conv2d(inputs, width, 3, padding=1), nn.GroupNorm(8, width), nn.ReLU(True)]
        layers += [nn.MaxPool2d(2)] * (depth % 2)
    return _with_head(layers, 128, 100)


def _with_head(layers: list[nn.Module], width: int, classes: int) -> nn.Module:
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes))


def configure(cores: int) -> None:
    """The threads and arithmetic that XLA has by default."""
    torch.set_num_threads(cores)
    torch.set_flush_denormal(True)
    torch.set_float32_matmul_precision("high" if torch.cuda.is_available() else "highest")
    torch.backends.cudnn.benchmark = True
    torch._dynamo.config.recompile_limit = 64  # Each width of each workload is a compilation.


def compiled(function: Callable, device: str) -> Callable:
    """With a C++ wrapper on a CPU and CUDA graphs on a GPU, so that Python launches nothing."""
    options = {"cpp_wrapper": True} if device == "cpu" else {"triton.cudagraphs": True}
    return torch.compile(function, dynamic=False, options=options)


def build(name: str, workload: Workload, *, alone: bool) -> nn.Module:
    if name == "lstm":
        return CharLSTM(None if alone else lstm_cell)
    if name.startswith("mlp"):
        inputs, (hidden,), classes = workload.model.args
        return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(True), nn.Linear(hidden, classes))
    model = {"tinynet": tinynet, "resnet": resnet}[name]()
    return model.to(memory_format=torch.channels_last) if alone else model


def one_at_a_time(name: str, workload: Workload, device: str, compile_: bool) -> Contender:
    """Compiled, it has the gather, the forward pass and the backward pass in two graphs."""
    model, (x, y) = build(name, workload, alone=True).to(device), _data(workload, device)
    optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE, fused=True)

    def loss(rows: torch.Tensor) -> torch.Tensor:
        return _loss(model(_channels_first(x[rows])), y[rows])

    if compile_ and name == "lstm":  # torch.compile leaves the fused kernel as it is.
        model.cell = torch.compile(lstm_cell, dynamic=False)
    elif compile_:
        loss = compiled(loss, device)

    def run() -> None:
        for _ in range(workload.epochs):
            for rows in torch.randperm(len(y), device=device).split(workload.batch_size):
                optimizer.zero_grad()
                loss(rows).backward()
                optimizer.step()
        next(model.parameters()).sum().item()  # Waits for the device.

    return Contender(run, workload.examples * workload.epochs)


def vmapped(
    name: str, workload: Workload, device: str, compile_: bool, width: int, replicas: int
) -> Contender:
    """Compiled, it has the whole step in one graph: gather, gradient and update."""
    models = [build(name, workload, alone=False).to(device) for _ in range(width)]
    weights, buffers = torch.func.stack_module_state(models)
    weights = {name: weight.detach() for name, weight in weights.items()}
    x, y = _data(workload, device)

    @torch.func.vmap
    @torch.func.grad
    def gradients(weights: dict, buffers: dict, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        inputs = _channels_first(x).contiguous()
        return _loss(torch.func.functional_call(models[0], (weights, buffers), inputs), y)

    def step(rows: torch.Tensor) -> None:
        for name, gradient in gradients(weights, buffers, x[rows], y[rows]).items():
            weights[name].sub_(gradient, alpha=LEARNING_RATE)

    step = compiled(step, device) if compile_ else step
    return _side_by_side(step, next(iter(weights.values())), workload, width, replicas)


def by_hand(workload: Workload, device: str, width: int, replicas: int) -> Contender:
    """An MLP's gradient written out, as few would do. The products add it in place."""
    (inputs, (hidden,), classes), (x, y) = workload.model.args, _data(workload, device)
    weights = [w.to(device) for w in mlp_by_hand.initial(width, inputs, hidden, classes)]
    step = functools.partial(mlp_by_hand.step, weights, x, y, LEARNING_RATE)
    return _side_by_side(step, weights[0], workload, width, replicas)


def _side_by_side(
    step: Callable, weight: torch.Tensor, workload: Workload, width: int, replicas: int
) -> Contender:
    # About as much work as the product does. Every epoch runs at the same rate.
    epochs = min(workload.epochs, math.ceil(workload.epochs * replicas / width))
    shuffled = functools.partial(torch.randperm, workload.examples, device=weight.device)

    def run() -> None:
        for _ in range(epochs):
            for rows in torch.stack([shuffled() for _ in range(width)]).split(
                workload.batch_size, 1
            ):
                step(rows)
        weight.sum().item()

    return Contender(run, width * epochs * workload.examples)


def _data(workload: Workload, device: str) -> list[torch.Tensor]:
    return [torch.tensor(array, device=device) for array in workload.data(workload.examples)]


def _channels_first(x: torch.Tensor) -> torch.Tensor:
    """PyTorch's order of axes. The memory stays channels-last."""
    return x.permute(0, 3, 1, 2) if x.ndim == 4 else x


def _loss(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return nn.functional.cross_entropy(logits.flatten(0, -2), labels.flatten())
