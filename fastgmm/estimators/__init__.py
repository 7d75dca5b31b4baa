"""The two estimators. Their public methods are in `base` and `gaussian`, and call the other modules' functions.

Those check the arguments and follow scikit-learn's conventions. The mathematics is in the packages below this one.
"""
