# Wei et al.'s experiment with Llama-2, whose weights need a Hugging Face token and its licence.
# Give --set data.path=FILE.
data: {}
identifier: phone
design: {keep: 50000, test: 10000, forget: 100}
model: {name: meta-llama/Llama-2-7b-hf, lora: {rank: 4, alpha: 32}}
max_tokens: 1024
training: {epochs: 5, batch_size: 32, learning_rate: 5.0e-5, rule: adam, schedule: linear, clip_norm: 1, precision: bfloat16}
compute: {micro_batch: 1}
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
