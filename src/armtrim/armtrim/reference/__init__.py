"""The reference node's logic: trajectories, speed scaling, stopping and goals."""
