# The perturbed Newton step on the cubic loss whose error comes closest to its bound.
data: {kind: two_points, dimension: 1, retain: 1000, forget: 50, retain_at: 0, forget_at: -10}
loss: {kind: cubic, ridge: 0.2, cubic: 0.001, radius: 2.5}
methods:
  newton:
    kind: newton_step
    input_norm: 10
    sweep: {epsilon: [0.1, 0.5, 1, 2, 5, 10, 20, 50]}
delta: 0.01
