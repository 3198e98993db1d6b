# The paper's Hessian-based unlearning. Its second split is --set pool.kind=adversarial.
data:
  kind: tfds
  name: cifar100
  expect: {train: 50000, test: 10000, shape: [32, 32, 3], classes: 100}
pool: {batches: 4500, batch_size: 1, validation: 5000}
model: {kind: tinynet, epsilon: 1.0e-5, fan: out}
training:
  epochs: 400
  batch_size: 128
  learning_rate: 0.1
  schedule: cosine
  weight_decay: 5.0e-4
  max_norm: 20
  keep_best: true
  init_seed: 0
  precision: bfloat16
score: loss
methods:
  hessian: {chains: 10, depth: 1000, scale: 1000, damping: 0.01, sigma: 0.001, hessian_batch: 10}
runs: {calibration: 50, evaluation: 10}
