format: 1
up: z
turn_deg: [0, -90, 0]
keypoints:
  right_wrist: {source: RWrist, link: fore, offset: [0.3, 0, 0], weight: 2}
