"""Nonlinear least squares. The solver is ordinary traced code, so it runs on every engine."""
