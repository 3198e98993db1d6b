"""Joins an attack's guesses to the secrets, and hands that evidence to the bounds."""
