"""Tests of greenpool with real PostgreSQL servers on the loopback interface, by feature."""
