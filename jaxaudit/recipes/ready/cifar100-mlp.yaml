# A small MLP on 2,000 CIFAR-100 images of 16×16, for two cores.
data:
  kind: tfds
  name: cifar100
  expect: {train: 50000, test: 10000, shape: [32, 32, 3], classes: 100}
reduce: {train: 2000, test: 500, pixels: 2}
standardise: true
pool: {batches: 400, batch_size: 1}
model: {kind: mlp, hidden: [128]}
training: {epochs: 10, batch_size: 64, learning_rate: 0.03}
methods:
  finetune: {epochs: 10, learning_rate: 0.03}
runs: {calibration: 64, evaluation: 64}
