# Wei et al.'s experiment with GPT-2, for an accelerator. Give --set data.path=FILE.
data: {}
identifier: phone
design: {keep: 10000, test: 10000, forget: 100}
model: {name: openai-community/gpt2}
max_tokens: 1024
training: {epochs: 5, batch_size: 32, learning_rate: 5.0e-5, rule: adam, schedule: linear, clip_norm: 1, precision: bfloat16}
compute: {micro_batch: 4}
budget: {units: 10, points: 1}
methods:
  random_labels:
  gradient_ascent:
  euk: {k: 3}
  cfk: {k: 3}
  neggrad_plus: {sweep: {beta: [0.999, 0.94]}}
  scrub:
  langevin:
  npo: {learning_rate: 1.0e-5}
seeds: 5
