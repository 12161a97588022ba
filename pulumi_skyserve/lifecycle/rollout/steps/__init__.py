"""The steps of a rollout. `planner` puts them in order, and `loop` runs them."""
