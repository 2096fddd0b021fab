"""Formulas of parameters, with exact derivatives. They are data, so none needs compiling."""
