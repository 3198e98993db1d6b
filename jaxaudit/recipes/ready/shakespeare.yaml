# The paper's character LSTM. A tenth of the text, in whole roles, is cut into 400 forget batches.
# The paper drew 300 roles from Project Gutenberg's edition, which TFDS lacks. For that text, add
# --set 'data={kind: text, path: FILE}' --set text.roles=300
data:
  kind: tfds
  name: tiny_shakespeare
  expect: {train: 764000, test: 1800, shape: [80], classes: 65}
text: {length: 80, stride: 1}
pool: {kind: roles, batches: 400}
model: {kind: lstm}
training: {epochs: 15, batch_size: 256, learning_rate: 0.1, clip_norm: 1, init_seed: 42, precision: bfloat16}
score: loss
methods:
  finetune: &descent {epochs: 8, learning_rate: 0.05, clip_norm: 1}
  ascent: {<<: *descent, epochs: 6, ascent_epochs: 2, ascent_rate: 0.005}
  interleaved: &mixed
    <<: *descent
    kind: interleaved
    epochs: 4
    mixed_epochs: 4
    mixed_rate: 0.05
    forget_weight: 0.5
    sweep: {plain_steps: [1, 4, 9]}
  interleaved-strong: {<<: *mixed, plain_steps: 1, forget_weight: 1.5, sweep: {}}
  interleaved-long:
    <<: *descent
    kind: interleaved
    epochs: 1
    mixed_epochs: 7
    mixed_rate: 0.05
    plain_steps: 1
    sweep: {forget_weight: [0.5, 1.5]}
  hessian: {chains: 5, depth: 700, scale: 5000, damping: 0.05, sigma: 0.001, hessian_batch: 256}
runs: {calibration: 50, evaluation: 10}
