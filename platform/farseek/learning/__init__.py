"""Rewards, advantages, losses, the learner step, checkpoints and merging."""
