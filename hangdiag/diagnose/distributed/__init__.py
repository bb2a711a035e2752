"""The ranks of a distributed job, and the calls that they are in."""
