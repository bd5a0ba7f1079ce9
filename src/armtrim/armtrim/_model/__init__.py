"""What is known about an arm: its physical parameters, its policy and their storage."""
