"""From the arguments that a caller passes to a checked problem with a back end."""
