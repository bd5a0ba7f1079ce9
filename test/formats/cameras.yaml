format: 1
cameras:
  - {depth: top/depth/image_rect_raw, position: [0.6, 0, 1.8], orientation: [1, 0, 0, 0]}
  - {depth: wrist/depth, link: fore, position: [0.06, 0, 0.02], orientation: [0, 0, 0, 1]}
workspace: {lower: [-0.5, -1, -0.1], upper: [1.1, 1, 1.1]}
voxel_m: 0.04
