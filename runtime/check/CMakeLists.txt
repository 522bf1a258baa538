add_library(chorus_check STATIC
  attention_problem.cc
  chunking.cc
  grouped_problems.cc
  head_problems.cc
  latent_problem.cc
  linear_problem.cc
  random_codes.cc
  recurrence_problem.cc
  rescale_problem.cc
  routing_problems.cc
  row_problems.cc
  sample_problem.cc
  seating.cc
  values.cc
  workbench.cc)
target_link_libraries(chorus_check PUBLIC chorus_backend PRIVATE absl::str_format)
chorus_unity(chorus_check)
