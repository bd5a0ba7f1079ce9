"""Learning while the arm works: the estimator and the trainer."""
