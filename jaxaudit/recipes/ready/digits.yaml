# scikit-learn's handwritten digits: 1,080 retained, 400 in the forget pool, 317 for testing.
data: {kind: digits}
pool: {batches: 400, batch_size: 1, test: 317}
model: {kind: mlp, hidden: [128]}
training: {epochs: 40, batch_size: 32, learning_rate: 0.5}
methods:
  finetune: {epochs: 10, learning_rate: 0.5}
  ascent: {ascent_epochs: 2, ascent_rate: 0.5, epochs: 8, learning_rate: 0.5, clip_norm: 1}
  interleaved:
    mixed_epochs: 2
    mixed_rate: 0.5
    forget_weight: 2
    epochs: 8
    learning_rate: 0.5
    clip_norm: 1
runs: {calibration: 64, evaluation: 64}
