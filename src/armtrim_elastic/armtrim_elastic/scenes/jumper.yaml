# It crouches, jumps with a spin, draws itself in, and spreads its base to land.
duration_s: 0.55
step_s: 0.0125
body:
  shape: box
  size_m: [0.06, 0.06, 0.08]
  cells: [4, 4, 4]
  position_m: [0, 0, 0.0409]
  young_pa: 200000
  density_kg_m3: 500
  stiffness_damping_s: 0.002
obstacles:
  - {shape: ground, friction: 1.0}
muscles:
  - {name: post_1, path_m: [[0.012, 0.012, 0.001], [0.012, 0.012, 0.08]], segments: 2, reach_m: 0.02, shortening: 0.45}
  - {name: post_2, path_m: [[-0.012, 0.012, 0.001], [-0.012, 0.012, 0.08]], segments: 2, reach_m: 0.02, shortening: 0.45}
  - {name: post_3, path_m: [[-0.012, -0.012, 0.001], [-0.012, -0.012, 0.08]], segments: 2, reach_m: 0.02, shortening: 0.45}
  - {name: post_4, path_m: [[0.012, -0.012, 0.001], [0.012, -0.012, 0.08]], segments: 2, reach_m: 0.02, shortening: 0.45}
  - {name: slant_1, path_m: [[0.028, -0.028, 0.01], [0.028, 0.028, 0.07]], reach_m: 0.015, shortening: 0.45}
  - {name: slant_2, path_m: [[0.028, 0.028, 0.01], [-0.028, 0.028, 0.07]], reach_m: 0.015, shortening: 0.45}
  - {name: slant_3, path_m: [[-0.028, 0.028, 0.01], [-0.028, -0.028, 0.07]], reach_m: 0.015, shortening: 0.45}
  - {name: slant_4, path_m: [[-0.028, -0.028, 0.01], [0.028, -0.028, 0.07]], reach_m: 0.015, shortening: 0.45}
  - name: belt
    path_m: [[0.025, 0.025, 0.008], [-0.025, 0.025, 0.008], [-0.025, -0.025, 0.008], [0.025, -0.025, 0.008], [0.025, 0.025, 0.008]]
    segments: 4
    reach_m: 0.01
goals:
  - {kind: centre_of_mass_position, target: [0, 0, -0.008], within: 0.002, during_s: [0, 0.1125], ramp_s: 0.1}
  # The launch takes one step: once it is off the ground, no muscle can change its momentum.
  - {kind: centre_of_mass_velocity, target: [0, 0, 1.2], within: 0.05, during_s: [0.1125, 0.125]}
  - {kind: angular_momentum, target: [0, 0, 0.0004], within: 0.00005, during_s: [0.1125, 0.125]}
  - {kind: moment_of_inertia, target: [null, null, 0.8], within: 0.03, during_s: [0.125, 0.25], ramp_s: 0.05}
  - {kind: base_area, target: 1.15, within: 0.03, during_s: [0.25, 0.35], ramp_s: 0.075}
control: {effort: 1.0, rate: 2.0, iterations: 20}
