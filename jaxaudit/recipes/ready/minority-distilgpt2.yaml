# Pretrained distilgpt2 on a few short records, for two cores. Give --set data.path=FILE.
data: {}
identifier: year
design: {keep: 160, test: 32, forget: 32}
model: {name: distilbert/distilgpt2}
max_tokens: 32
training: {epochs: 2, batch_size: 32, learning_rate: 1.0e-4, rule: adam, schedule: linear, clip_norm: 1}
budget: {units: 4, points: null, ratio: 1.1, examples: 16}
methods:
  gradient_ascent: {learning_rate: 2.0e-5}
  npo: {learning_rate: 4.0e-5}
seeds: 5
# A checkpoint is a gigabyte for each replica.
compute: {checkpoint_seconds: 900}
