"""Audit machine unlearning."""
