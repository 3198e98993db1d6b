"""Audits of models that another program trains. docs/frameworks.md describes them."""
