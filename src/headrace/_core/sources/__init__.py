"""Nodes without inputs: arrays, ranges, generators and Arrow tables."""
