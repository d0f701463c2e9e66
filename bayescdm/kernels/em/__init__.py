"""The EM algorithm for posterior modes and maximum likelihood estimates."""
