"""The stages of the control path. Each takes time as an argument and reads no clock."""
