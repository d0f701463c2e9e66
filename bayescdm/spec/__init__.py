"""Model descriptions: a latent space, a measurement model and a structural model, and their estimates."""
