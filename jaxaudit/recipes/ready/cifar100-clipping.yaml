# The paper's model clipping, on 6 forget batches of 750.
data:
  kind: tfds
  name: cifar100
  expect: {train: 50000, test: 10000, shape: [32, 32, 3], classes: 100}
pool: {batches: 6, batch_size: 750, validation: 5000}
model: {kind: tinynet}
training:
  epochs: 400
  batch_size: 128
  learning_rate: 0.06
  schedule: one_cycle
  weight_decay: 5.0e-4
  init_seed: 0
  precision: bfloat16
methods:
  # The paper's setting. No audit of this size could refute so large an ε.
  certified: &clipping
    kind: model_clipping
    epsilon: 1.0e+5
    norm: 0.225
    sigma: 0.001
    epochs: 50
    learning_rate: 0.1
    schedule: one_cycle
  # The paper's noise for ε = 10 needs 48,004 steps, and 50 epochs have 15,850. So here the steps
  # are fixed and the noise is calibrated.
  calibrated:
    kind: model_clipping
    norm: 0.1
    noisy_steps: 4000
    epochs: 50
    learning_rate: 0.1
    schedule: one_cycle
    sweep: {epsilon: [1, 10]}
  uncertified:
    <<: *clipping
    epsilon: null
    norm: 5
    sigma: 1.0e-4
    noisy_steps: 2853 # Nine epochs.
    steps: [1, 10, 100, 317, 634]
# The certified methods train one model for each secret, so their bounds are for the worst start.
share_trainings: true
runs: {calibration: 100, evaluation: 500}
