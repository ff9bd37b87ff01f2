segreduce_library(test_support
  SOURCES faulty_device.cc strict_device.cc
  PUBLIC segreduce_device GTest::gmock)
