"""The controller's and the guard's logic, and the feedforward that runs ahead of them."""
