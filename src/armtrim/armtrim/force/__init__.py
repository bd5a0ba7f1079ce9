"""Force control: the wrench at the tool, Cartesian impedance, and pressing on a surface."""
