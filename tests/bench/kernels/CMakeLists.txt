# Modules that the Python benchmarks load. They land beside the programs.
function(bench_module name source)
  add_library(${name} MODULE ${source})
  target_link_libraries(${name} PRIVATE ${ARGN})
  set_target_properties(${name} PROPERTIES
    PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  segreduce_warnings(${name})
endfunction()

bench_module(cpu_bench cpu_entry.cc segreduce_cpu)
if(SEGREDUCE_HAS_CUDA)
  bench_module(gpu_bench gpu_entry.cc segreduce_cuda)
  if(TARGET CUDA::cusparse)
    bench_module(gpu_peers peers.cu CUDA::cusparse)
  endif()
endif()
