"""Fine-tuning distilgpt2, in the engine and in PyTorch with transformers.

Both use its real weights and dropout, Adam, clipping at norm 1 and float32, on random tokens.
"""

import numpy as np
import optax
import product
from workloads import Contender

import jaxaudit as ja
from jaxaudit.selftest.workloads import Training

NAME, MODEL = "distilgpt2", "distilbert/distilgpt2"
BATCH_SIZE, LENGTH, STEPS, LEARNING_RATE = 8, 128, 4, 5e-5
EXAMPLES = BATCH_SIZE * STEPS


def tokens(count: int) -> tuple[np.ndarray, np.ndarray]:
    text = np.random.default_rng(0).integers(50_000, size=(count, LENGTH + 1))
    return text[:, :-1], text[:, 1:]


def in_the_engine(replicas: int) -> tuple[Contender, float]:
    """The contender, which counts tokens, and its arithmetic for each."""
    task = ja.language.language_model(
        ja.language.load_pretrained(MODEL),
        optimizer=optax.chain(optax.clip_by_global_norm(1), optax.adam(LEARNING_RATE)),
        epochs=1,
        batch_size=BATCH_SIZE,
    )
    training = Training.of(task, tokens, EXAMPLES, ja.Compute())
    return product.of_training(training, EXAMPLES * LENGTH, replicas)


def in_pytorch(device: str, compile_: bool) -> Contender:
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    model, x = model.to(device).train(), torch.tensor(tokens(EXAMPLES)[0], device=device)
    optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE, fused=True)
    forward = torch.compile(model, dynamic=False) if compile_ else model

    def run() -> None:
        for batch in x[torch.randperm(len(x))].split(BATCH_SIZE):
            optimizer.zero_grad()
            forward(batch, labels=batch, use_cache=False).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
        next(model.parameters())[0, 0].item()  # Waits for the device.

    return Contender(run, x.numel())
