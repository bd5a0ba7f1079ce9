"""Identification and DDPG training. Nothing here is public API."""
