"""The Gibbs sampler for binary attributes."""
