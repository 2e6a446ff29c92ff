# The papers' recipe: the data set's own labels, and whichever of the 79 features the files contain.
data:
  classes: labels
balance:
  method: both
network:
  settling_steps: 2048
  round_for_int8: true
  # Some labels mark indistinguishable flows, such as XSS and web brute force in 2017.
  lift_for_f1: true
  # The fewest false positives at this recall. A fixed prior gives 97% in one run and 99.7% in the next.
  benign_prior: 0.95
  attack_recall: 0.994
