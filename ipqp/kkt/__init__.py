"""Back ends: the ways to factor and solve the Newton system. See `interface`."""
