# Output perturbation on least squares. The two clipped models point almost opposite ways, so
# their distance is close to the sensitivity and the certificate is nearly tight.
data: {kind: two_directions, dimension: 2, retain: 70, forget: 30, forget_scale: -20}
loss: {kind: squared, ridge: 0, free_intercept: true}
methods:
  output:
    kind: output_perturbation
    norm: 0.1
    sweep: {epsilon: [0.1, 0.5, 1, 2, 5, 10, 20, 50]}
delta: 0.01
