"""The parameters of the steps: their layout, link functions, prior and transforms."""
