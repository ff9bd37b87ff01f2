segreduce_library(oracle
  SOURCES numbers.cc oracle.cc random_case.cc
  PUBLIC segreduce_reduce
  PRIVATE fmt::fmt)

find_package(PkgConfig REQUIRED)
pkg_check_modules(gmpxx REQUIRED IMPORTED_TARGET gmpxx)

segreduce_test(contract_test
  SOURCES accuracy_test.cc backend_test.cc bags_test.cc keys_test.cc large_test.cc
    lookup_test.cc masks_test.cc observer_test.cc order_test.cc pairs_test.cc pinned_test.cc
    property_test.cc refusals_test.cc rules_test.cc stream_test.cc tiles_test.cc windows_test.cc
  LINK fmt::fmt PkgConfig::gmpxx segreduce_oracle segreduce_cpu segreduce_cuda)
