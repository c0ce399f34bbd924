"""Nodes without inputs: arrays, ranges, generators and files."""
