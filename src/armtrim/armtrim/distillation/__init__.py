"""The trainer node's logic: it fits the policy's last layer while the arm works."""
