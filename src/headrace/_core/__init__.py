"""The machinery. Nothing in it is public; docs/design.md describes it."""
