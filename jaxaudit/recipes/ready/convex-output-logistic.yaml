# Output perturbation on logistic regression.
data: {kind: two_directions, dimension: 2, retain: 600, forget: 400, forget_scale: -6, binary: true}
loss: {kind: logistic, ridge: 1.0e-4, free_intercept: true}
methods:
  output:
    kind: output_perturbation
    norm: 1
    sweep: {epsilon: [0.1, 0.5, 1, 2, 5, 10, 20, 50]}
delta: 0.01
