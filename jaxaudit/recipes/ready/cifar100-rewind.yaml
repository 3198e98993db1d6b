# The paper's rewind-to-delete: 40 full-batch steps, of which the last 5 are taken again.
# It stays in float32, because its certificate assumes exact gradients.
data:
  kind: tfds
  name: cifar100
  expect: {train: 50000, test: 10000, shape: [32, 32, 3], classes: 100}
pool: {batches: 6, batch_size: 750, validation: 5000}
model: {kind: tinynet, epsilon: 1.0e-5, fan: out}
training: {epochs: 40, batch_size: 42750, learning_rate: 0.01, init_seed: 0}
methods:
  rewind:
    rewind_steps: 5
    delta: 0.001
    sweep: {epsilon: [0.1, 0.5, 100, 1000, null]}
runs: {calibration: 2000, evaluation: 100}
