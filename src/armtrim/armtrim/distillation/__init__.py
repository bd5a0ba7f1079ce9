"""The logic of the trainer node, which proposes new model versions while the arm works.

Read `trainer.py` first. In each round its `Trainer` takes these steps:

1. `batches.py` evaluates the present estimates on the last half minute of motion.
2. `effort_scale.py` refuses data whose effort has a wrong scale.
3. `last_layer.py` fits the policy's last layer to the torque that the estimates do not explain.
4. `acceptance.py` decides, on held-out motion, whether the result beats the version in force.

`in_process.py` runs the estimator, the trainer and promotion together without ROS, for `Loop` and
for `armtrim adapt`.
"""
