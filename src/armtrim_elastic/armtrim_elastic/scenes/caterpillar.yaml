# It is told only how fast its centre of mass should go. The gait is its own.
duration_s: 3.5
step_s: 0.05
body:
  shape: cylinder
  size_m: [0.2, 0.045, 0.028]
  cells: [20, 3, 3]
  position_m: [0, 0, 0.0144]
  young_pa: 20000
obstacles:
  - {shape: ground, friction: 0.8}
muscles:
  - name: belly_left
    path_m: [[-0.1, 0.01, 0.007], [0.1, 0.01, 0.007]]
    segments: 10
    reach_m: 0.01
  - name: belly_right
    path_m: [[-0.1, -0.01, 0.007], [0.1, -0.01, 0.007]]
    segments: 10
    reach_m: 0.01
  - name: back_left
    path_m: [[-0.1, 0.01, 0.021], [0.1, 0.01, 0.021]]
    segments: 10
    reach_m: 0.01
  - name: back_right
    path_m: [[-0.1, -0.01, 0.021], [0.1, -0.01, 0.021]]
    segments: 10
    reach_m: 0.01
goals:
  - {kind: centre_of_mass_velocity, target: [0.05, 0, null], within: 0.02}
control: {effort: 1.0, rate: 2.0, iterations: 4}
