"""The estimators: validation, attributes and scikit-learn's conventions, over the functional core."""
