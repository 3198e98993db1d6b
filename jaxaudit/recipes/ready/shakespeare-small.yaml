# The shakespeare recipe cut down for two cores: 16 roles, short windows and one narrow layer.
data:
  kind: tfds
  name: tiny_shakespeare
  expect: {train: 2900, test: 400, shape: [20], classes: 65}
text: {length: 20, roles: 16}
pool: {kind: roles, batches: 100}
model: {kind: lstm, hidden: [64]}
training: {epochs: 20, batch_size: 64, learning_rate: 0.01, rule: adam, schedule: one_cycle, init_seed: 0}
score: loss
methods:
  finetune: &descent {epochs: 3, learning_rate: 0.003, rule: adam, schedule: one_cycle}
  ascent: {<<: *descent, ascent_epochs: 1, ascent_rate: 0.001}
  interleaved: {<<: *descent, epochs: 2, mixed_epochs: 1, mixed_rate: 0.001}
runs: {calibration: 30, evaluation: 10}
