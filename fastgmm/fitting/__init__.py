"""The fit of any family of models: its starts, its search, the EM loop, and online EM."""
