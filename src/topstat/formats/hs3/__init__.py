"""HS3, the JSON format in which ROOT and ATLAS publish likelihoods."""
