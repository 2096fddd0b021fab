"""Kinematic variables of top-quark selections, which expressions and classifiers use by name."""
