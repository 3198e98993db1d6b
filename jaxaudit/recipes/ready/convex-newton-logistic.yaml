# The perturbed Newton step on logistic regression. The intercept is penalised, or the
# certificate would not hold.
data: {kind: outliers, dimension: 1, retain: 1000, forget: 50, forget_at: -5}
loss: {kind: logistic, ridge: 0.15}
methods:
  newton:
    kind: newton_step
    input_norm: 5
    sweep: {epsilon: [0.1, 0.5, 1, 2, 5, 10, 20, 50]}
delta: 0.01
