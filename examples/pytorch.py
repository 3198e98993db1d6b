"""Audits a PyTorch pipeline, run by run. Started again, it goes on where it was stopped."""

import torch
from sklearn.datasets import load_digits
from torch import nn

import jaxaudit as ja

images, labels = load_digits(return_X_y=True)
x, y = torch.tensor(images / 16, dtype=torch.float32), torch.tensor(labels)


def descend(model, rows, epochs):
    optimizer, rows = torch.optim.Adam(model.parameters(), 0.02), torch.tensor(rows)
    for _ in range(epochs):
        for batch in rows[torch.randperm(len(rows))].split(128):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
            optimizer.step()
    return model


def train(rows, seed):
    torch.manual_seed(seed)
    return descend(nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)), rows, 15)


@torch.no_grad()
def measure(model, run):
    scored, test = torch.tensor(run.score), torch.tensor(run.test)
    losses = nn.functional.cross_entropy(model(x[scored]).double(), y[scored], reduction="none")
    return losses.numpy(), (model(x[test]).argmax(1) == y[test]).float().mean()


methods = {
    "none": lambda run: measure(train(run.train, run.seed), run),
    "retrain": lambda run: measure(train(run.retain, run.seed), run),
    "finetune": lambda run: measure(descend(train(run.train, run.seed), run.retain, 2), run),
}
report = ja.audit_program(methods, examples=len(x), runs=ja.Runs(16, 16), out="runs/pytorch")
print(report)
