"""Catalog facts, kept for the whole instance."""
