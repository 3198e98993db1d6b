# The field's usual benchmark, for an accelerator: ResNet-18 on CIFAR-10, with crops and flips.
data:
  kind: tfds
  name: cifar10
  expect: {train: 50000, test: 10000, shape: [32, 32, 3], classes: 10}
standardise: true
pool: {batches: 4000, batch_size: 1}
model: {kind: resnet}
training:
  epochs: 30
  batch_size: 128
  learning_rate: 0.4
  schedule: one_cycle
  weight_decay: 5.0e-4
  crop: 4
  flip: true
  precision: bfloat16
methods:
  finetune: &descent {epochs: 5, learning_rate: 0.1, schedule: one_cycle}
  ascent: {<<: *descent, ascent_epochs: 1, ascent_rate: 0.001}
runs: {calibration: 64, evaluation: 64}
