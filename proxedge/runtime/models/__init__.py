"""A model's file, its network, and the prior that solvers make of it."""
