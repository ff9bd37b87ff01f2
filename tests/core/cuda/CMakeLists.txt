if(NOT SEGREDUCE_HAS_CUDA)
  return()
endif()

segreduce_test(in_process_test SOURCES in_process_test.cc LINK segreduce::core)

segreduce_program(in_process_example SOURCES in_process_example.cc LINK segreduce::core)
add_test(NAME InProcessExample COMMAND in_process_example)
set_tests_properties(InProcessExample PROPERTIES
  PASS_REGULAR_EXPRESSION "sums: 3 12" SKIP_RETURN_CODE 77)
