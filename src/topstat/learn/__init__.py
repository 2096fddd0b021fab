"""Classifiers for selection and tagging, and the choice of their inputs and cuts."""
