// DINA with the profiles summed out, as in models/dina.py.
data {
  int n_persons, n_items, n_profiles;
  matrix[n_persons, n_items] responses;
  matrix[n_items, n_profiles] eta;  // the ideal responses
}
parameters {
  vector<lower=0, upper=1>[n_items] slip, guess_fraction;
  simplex[n_profiles] proportions;
}
transformed parameters {
  vector[n_items] guess = guess_fraction .* (1 - slip);
}
model {
  matrix[n_items, n_profiles] p = diag_pre_multiply(1 - slip, eta) + diag_pre_multiply(guess, 1 - eta);
  vector[n_profiles] log_p_all_incorrect = (rep_row_vector(1, n_items) * log1m(p))';
  target += sum(log(exp(responses * logit(p)) * (proportions .* exp(log_p_all_incorrect))));
}
