"""Testing each model, fitting the data, and what is written of both."""
