"""Identification and DDPG training. Only `armtrim_learn.gym` is public API."""
