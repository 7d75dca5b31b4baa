"""The search for the best maximum: several starts on a sample, and then rounds of splitting and merging."""
