# A silicone finger curls down onto a ball, presses it, and lets go.
duration_s: 1.2
step_s: 0.04
body:
  shape: cylinder
  size_m: [0.09, 0.02, 0.018]
  cells: [12, 3, 3]
  position_m: [0.045, 0, 0.05]
  pinned_m: [[0, -1, -1], [0.001, 1, 1]]
  young_pa: 200000
  poisson: 0.45
obstacles:
  - {shape: ground}
  - {shape: sphere, name: target, position_m: [0.072, 0.006, 0.011], radius_m: 0.011, friction: 0.8}
muscles:
  - {name: flexor, path_m: [[0, 0, 0.044], [0.09, 0, 0.044]], segments: 3, reach_m: 0.005}
  - {name: extensor, path_m: [[0, 0, 0.056], [0.09, 0, 0.056]], segments: 3, reach_m: 0.005}
  - {name: left, path_m: [[0, 0.007, 0.05], [0.09, 0.007, 0.05]], segments: 3, reach_m: 0.005}
  - {name: right, path_m: [[0, -0.007, 0.05], [0.09, -0.007, 0.05]], segments: 3, reach_m: 0.005}
goals:
  # The pad is sent 4 mm into the ball, so it has to press.
  - kind: point_position
    point_m: [0.082, 0, 0.041]
    target: [-0.008, 0.006, -0.023]
    within: 0.002
    during_s: [0, 0.8]
    ramp_s: 0.5
  - kind: point_position
    point_m: [0.082, 0, 0.041]
    target: [0, 0, 0]
    within: 0.002
    during_s: [0.8, 1.2]
    ramp_s: 0.32
control: {effort: 1.0, rate: 5.0}
