"""Tests that need no PostgreSQL server and no greenpool process. The folders mirror the source tree."""
