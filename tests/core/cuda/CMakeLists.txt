segreduce_test(method_test SOURCES lookup_plan_test.cc method_test.cc row_tiling_test.cc
  LINK segreduce_cuda)

if(NOT SEGREDUCE_HAS_CUDA)
  return()
endif()

segreduce_test(in_process_test SOURCES in_process_test.cc stop_test.cc LINK segreduce::core)

segreduce_program(in_process_example SOURCES in_process_example.cc LINK segreduce::core)
# It exits with 77 where there is no GPU.
add_test(NAME InProcessExample
  COMMAND sh -c [["$0" || exit $((SEGREDUCE_REQUIRE_GPU ? 1 : $?))]]
    $<TARGET_FILE:in_process_example>)
set_tests_properties(InProcessExample PROPERTIES
  PASS_REGULAR_EXPRESSION "sums: 3 12" SKIP_RETURN_CODE 77)

add_library(other_gpus OBJECT other_gpus.cu)
target_link_libraries(other_gpus PRIVATE segreduce_reduce)
target_compile_options(other_gpus PRIVATE $<TARGET_PROPERTY:segreduce_kernels,COMPILE_OPTIONS>)
set_target_properties(other_gpus PROPERTIES CUDA_ARCHITECTURES "75-real;86-real")
