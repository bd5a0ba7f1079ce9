format: 1
duration_s: 0.05
body: {shape: box, size_m: [0.04, 0.04, 0.06], cells: [1, 1, 2], position_m: [0, 0, 0.031], young_pa: 50000}
obstacles:
  - {shape: ground, friction: 0.8}
muscles:
  - {name: post, path_m: [[0, 0, 0.002], [0, 0, 0.06]], segments: 2, reach_m: 0.03}
goals:
  - {kind: centre_of_mass_position, target: [null, null, -0.002], within: 0.0005}
