# It is told only how fast its centre of mass should go. The gait is its own.
duration_s: 5.0
step_s: 0.05
body:
  shape: cylinder
  size_m: [0.2, 0.036, 0.022]
  cells: [20, 3, 3]
  position_m: [0, 0, 0.0114]
  young_pa: 10000
obstacles:
  - {shape: ground, friction: 0.8}
muscles:
  - name: left
    path_m: [[-0.1, 0.008, 0.0114], [0.1, 0.008, 0.0114]]
    segments: 20
    reach_m: 0.008
    shortening: 0.35
  - name: right
    path_m: [[-0.1, -0.008, 0.0114], [0.1, -0.008, 0.0114]]
    segments: 20
    reach_m: 0.008
    shortening: 0.35
goals:
  - {kind: centre_of_mass_velocity, target: [0.04, 0, null], within: 0.016}
control: {effort: 2.0, rate: 1.0, iterations: 4}
