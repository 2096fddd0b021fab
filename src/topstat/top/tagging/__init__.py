"""b-tagging: networks for vertex-tagged jets, working points and scale factors."""
