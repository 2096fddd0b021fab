"""The leading-order probability of a lepton + jets tt̄ event, and what goes into it."""
