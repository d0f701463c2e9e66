"""The marginal likelihood of a latent class model, and the distribution of attribute profiles."""
