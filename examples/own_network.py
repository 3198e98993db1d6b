"""Audits fine-tuning on a Linen network with BatchNorm, dropout and augmentation."""

import flax.linen as nn
import jax
import optax

import jaxaudit as ja


class Network(nn.Module):
    @nn.compact
    def __call__(self, x, train: bool):
        x = nn.Dense(48)(x.reshape(len(x), -1))
        x = nn.relu(nn.BatchNorm(use_running_average=not train, momentum=0.9)(x))
        return nn.Dense(10)(nn.Dropout(0.1, deterministic=not train)(x))


def jitter(key, image):
    return image + 0.05 * jax.random.normal(key, image.shape)


x, y = ja.data.load_digits().examples
task = ja.classifier(
    Network(), optimizer=optax.adamw(0.01), epochs=10, batch_size=64, augment=jitter
)
report = ja.audit(
    task,
    (x, y),
    methods={"finetune": ja.finetune(epochs=2, learning_rate=0.01, rule="adam")},
    pool=ja.Pool(batches=200, kind="mislabelled"),
    runs=ja.Runs(16, 16),
    out="runs/own-network",
)
print(report)
