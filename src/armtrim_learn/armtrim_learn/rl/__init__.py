"""Trains policies by DDPG."""
