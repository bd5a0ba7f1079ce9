"""The logic of the trainer node, which proposes new model versions while the arm works.

Read `trainer.py` first. In each round its `Trainer` takes these steps:

1. `batches.py` evaluates the present estimates on the last half minute of motion.
2. `effort_scale.py` refuses data whose effort has a wrong scale.
3. `acceptance.py` decides, on held-out motion, whether the estimates beat the version in force.
4. `tracking.py` proposes a policy that would have tracked better. `stretches.py` and
   `tracking_data.py` turn samples into the rows of a fit, `closed_loop.py` says how feedforward
   moves a joint, and `basis_fit.py` fits the terms of `dictionary.py` through that response.

Where armtrim does not drive the arm, `last_layer.py` fits the policy to the effort instead.

`in_process.py` runs the estimator, the trainer and promotion together without ROS, for `Loop` and
for `armtrim adapt`.
"""
