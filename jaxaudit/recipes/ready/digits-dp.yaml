# DP-SGD on digits with ε = 2 for a record, in a white-box audit with gradient canaries.
# Plant a bug with --set methods.dp_sgd.noise_factor=0.5, and the certificate is refuted.
data: {kind: digits}
standardise: true
pool: {batches: 2000, test: 317, kind: gradient}
model: {kind: mlp, hidden: []}
# Every step has all the examples, so the training is exactly μ-Gaussian, with μ = 0.50.
training: {epochs: 8, batch_size: 2480, learning_rate: 2}
methods:
  dp_sgd: {epsilon: 2, delta: 1.0e-5, learning_rate: 8}
delta: 1.0e-5
attack: moderated
runs: {calibration: 16, evaluation: 128}
