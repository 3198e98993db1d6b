"""Audits a new unlearning method: shrink the weights, then tune on the retained data."""

import functools

import optax

import jaxaudit as ja


def shrink_and_tune(key, model, job):
    shrunk = ja.map_weights(lambda weights: optax.tree.scale(0.5, weights), model)
    return ja.fit(key, shrunk, job.retain, job.task, epochs=2)


x, y = ja.data.load_digits().examples
network = functools.partial(ja.models.MLP, 64, [32], 10)
task = ja.classifier(network, optimizer=optax.sgd(0.5), epochs=20, batch_size=32)
report = ja.audit(task, (x, y), methods={"mine": shrink_and_tune}, out="runs/own-method")
print(report)
