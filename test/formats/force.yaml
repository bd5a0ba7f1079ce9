format: 1
urdf: robot.urdf
joints: [shoulder, elbow]
rate_hz: 500
command: {kind: effort, topic: forward/commands, robot_adds_gravity: false}
effort: {scale: 1.0, includes_gravity: true}
limits: {torque: [150, 150]}
safety: {on_fault: hold, allow_effort: true}
gains: {kp: [1300, 900], kd: [108, 75], ki: [5200, 3600]}
force: {tool: fore, tip_m: [0.3, 0, 0], sensor_topic: wrench, policy: force.onnx}
