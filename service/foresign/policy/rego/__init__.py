"""Rego, evaluated by OPA itself."""
