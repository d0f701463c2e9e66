"""Information matrices and standard errors at a mode."""
