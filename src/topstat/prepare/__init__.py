"""The steps that take raw events to the observables of a fit."""
