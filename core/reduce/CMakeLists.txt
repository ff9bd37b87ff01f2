segreduce_library(reduce
  SOURCES error.cc half.cc operation.cc pass.cc shape.cc survey.cc validate.cc
  PUBLIC absl::status absl::statusor
  PRIVATE absl::cord fmt::fmt)
