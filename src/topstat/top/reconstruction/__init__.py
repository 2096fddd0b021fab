"""Jet assignments and the χ² kinematic fit of lepton + jets events."""
