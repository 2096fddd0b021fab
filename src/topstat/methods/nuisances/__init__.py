"""Learning how a mixture answers to its systematics, so that it can profile them."""
