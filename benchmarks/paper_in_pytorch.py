"""The paper's audit of `cifar100-mlp` in PyTorch, as one whole program. It prints its bound.

It trains and fine-tunes 128 models, several at a time, and uses the paper's attack. The bound is
the best of the paper's two at the best number of guesses, chosen in hindsight. It imports no JAX.
"""

import argparse

import numpy as np
import torch
from mlp_by_hand import initial, step

from jaxaudit import bounds

TRAIN, POOL, CALIBRATION, RUNS = 2000, 400, 64, 128
HIDDEN, CLASSES, EPOCHS, BATCH_SIZE, LEARNING_RATE = 128, 100, 10, 64, 0.03


def load(path: str) -> tuple[torch.Tensor, torch.Tensor]:
    """The recipe's images: evenly spaced, at half the side, and standardised."""
    with np.load(path) as file:
        x, y = file["x_train"], file["y_train"]
    rows = np.arange(TRAIN) * len(y) // TRAIN
    x = x[rows].reshape(TRAIN, 16, 2, 16, 2, 3).mean((2, 4), dtype=np.float32)
    x = (x - x.mean((0, 1, 2), dtype=np.float64)) / x.std((0, 1, 2), dtype=np.float64)
    return torch.tensor(x, dtype=torch.float32).flatten(1), torch.tensor(y[rows]).long()


def log_odds(weights: list[torch.Tensor], x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    logits = (x @ weights[0] + weights[1]).relu_() @ weights[2] + weights[3]
    is_label = torch.nn.functional.one_hot(y, CLASSES).bool()
    return (logits * is_label).sum(-1) - logits.masked_fill(is_label, -torch.inf).logsumexp(-1)


def paper_bound(scores: np.ndarray, signs: np.ndarray) -> float:
    known, new = np.split(np.float64(scores), [CALIBRATION])

    def log_density(sign: int) -> np.ndarray:
        own = np.where(signs[:CALIBRATION] == sign, known, np.nan)
        variance = np.nanvar(own, 0)
        return -((new - np.nanmean(own, 0)) ** 2 / variance + np.log(variance)) / 2

    ranked = np.take_along_axis(
        signs[CALIBRATION:], np.argsort(log_density(-1) - log_density(1)), 1
    )
    return max(
        bound((ranked[:, : r // 2] > 0).sum(1) + (ranked[:, -r // 2 :] < 0).sum(1), m=POOL, r=r)
        for r in bounds.candidate_rs(POOL)
        for bound in (bounds.chernoff, bounds.median)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--width", type=int, default=8, help="models at a time")
    parser.add_argument("--compile", action="store_true")
    options = parser.parse_args()
    torch.manual_seed(options.seed)
    torch.set_flush_denormal(True)
    x, y = load(options.images)
    pool, retain = torch.randperm(TRAIN).split([POOL, TRAIN - POOL])
    signs = torch.where(torch.rand(RUNS, POOL).argsort(1) < POOL // 2, 1, -1)
    advance, scores = torch.compile(step) if options.compile else step, []
    for secrets in signs.split(options.width):
        kept = retain.expand(len(secrets), -1)
        seen = torch.cat([kept, torch.stack([pool[secret > 0] for secret in secrets])], 1)
        weights = initial(len(secrets), x.shape[1], HIDDEN, CLASSES)
        for rows in [seen] * EPOCHS + [kept] * EPOCHS:
            order = rows.gather(1, torch.rand(rows.shape).argsort(1))
            # As in the recipe, a short last minibatch is filled up from the start of the epoch.
            order = torch.cat([order, order[:, : -order.shape[1] % BATCH_SIZE]], 1)
            for minibatch in order.split(BATCH_SIZE, 1):
                advance(weights, x, y, LEARNING_RATE, minibatch.contiguous())
        scores.append(log_odds(weights, x[pool], y[pool]))
    print(paper_bound(torch.cat(scores).numpy(), signs.numpy()))


if __name__ == "__main__":
    main()
