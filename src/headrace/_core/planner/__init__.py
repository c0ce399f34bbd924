"""The only code that makes a plan from a plan."""
