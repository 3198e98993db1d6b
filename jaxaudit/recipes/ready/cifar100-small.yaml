# The cifar100 recipes cut down for two cores: 2,000 images of 16×16 and a narrow TinyNet.
data:
  kind: tfds
  name: cifar100
  expect: {train: 50000, test: 10000, shape: [32, 32, 3], classes: 100}
reduce: {train: 2000, test: 500, pixels: 2}
pool: {batches: 600, batch_size: 1}
model: {kind: tinynet, widths: [16, 32]}
training:
  epochs: 12
  batch_size: 32
  learning_rate: 0.006
  rule: adam
  schedule: one_cycle
  weight_decay: 5.0e-4
  init_seed: 0
methods:
  finetune: &descent {epochs: 3, learning_rate: 0.002, rule: adam, schedule: one_cycle}
  ascent: {<<: *descent, ascent_epochs: 2, ascent_rate: 0.0003}
  interleaved: {<<: *descent, epochs: 2, mixed_epochs: 1, mixed_rate: 0.0003}
  hessian: {chains: 1, depth: 100, scale: 1000}
runs: {calibration: 30, evaluation: 10}
