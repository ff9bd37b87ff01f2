segreduce_library(oracle
  SOURCES numbers.cc oracle.cc random_case.cc
  PUBLIC segreduce_reduce
  PRIVATE fmt::fmt)

segreduce_test(contract_test
  SOURCES backend_test.cc large_test.cc property_test.cc refusals_test.cc rules_test.cc stream_test.cc
  LINK segreduce_oracle segreduce_cpu segreduce_cuda)
