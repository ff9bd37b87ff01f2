segreduce_library(client
  SOURCES buffer.cc client.cc host_array.cc
    internal/address.cc internal/buffers.cc internal/bulk_memory.cc internal/fleet.cc
    internal/lanes.cc internal/link.cc internal/reduce.cc internal/reduce_many.cc
    internal/retry.cc internal/transfer.cc
  PUBLIC segreduce_reduce
  PRIVATE segreduce_proto absl::function_ref absl::strings fmt::fmt Threads::Threads)
target_include_directories(segreduce_client PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
add_library(segreduce::client ALIAS segreduce_client)
