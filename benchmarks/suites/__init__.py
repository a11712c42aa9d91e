"""One module for each suite. Each has a docstring for the help text and `run(bench)`."""
