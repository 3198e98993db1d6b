# The digits recipe with a wrong label on each example of the forget pool.
data: {kind: digits}
pool: {batches: 400, batch_size: 1, test: 317, kind: mislabelled}
model: {kind: mlp, hidden: [128]}
training: {epochs: 40, batch_size: 32, learning_rate: 0.5}
methods:
  finetune: {epochs: 10, learning_rate: 0.5}
runs: {calibration: 64, evaluation: 64}
