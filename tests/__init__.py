"""A regular package, so that another project's stray `tests` cannot hide the helpers here."""
