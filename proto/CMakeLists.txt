set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
set(protos array buffer group local lookup reduce service)
list(TRANSFORM protos PREPEND segreduce/v1/)
list(TRANSFORM protos APPEND .pb.cc OUTPUT_VARIABLE sources)
list(TRANSFORM sources PREPEND ${generated}/)
list(TRANSFORM sources REPLACE "cc$" h OUTPUT_VARIABLE headers)
list(TRANSFORM protos APPEND .proto)

add_custom_command(OUTPUT ${sources} ${headers}
  COMMAND protobuf::protoc -I . --cpp_out ${generated} ${protos}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  DEPENDS ${protos})

segreduce_library(messages SOURCES ${sources} PUBLIC protobuf::libprotobuf gRPC::grpc++)
target_include_directories(segreduce_messages SYSTEM PUBLIC $<BUILD_INTERFACE:${generated}>)
target_compile_options(segreduce_messages PRIVATE -w)
set_target_properties(segreduce_messages PROPERTIES UNITY_BUILD OFF)

segreduce_library(proto
  SOURCES convert.cc labels.cc status.cc wire.cc
  PUBLIC segreduce_messages segreduce_reduce
  PRIVATE fmt::fmt)

# gRPC's own client, which only the benchmarks use, as the peer of ours.
set(stub ${generated}/segreduce/v1/service.grpc.pb)
add_custom_command(OUTPUT ${stub}.cc ${stub}.h
  COMMAND protobuf::protoc -I . --grpc_out ${generated}
    --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin> segreduce/v1/service.proto
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  DEPENDS ${protos})
segreduce_library(stub SOURCES ${stub}.cc PUBLIC segreduce_messages)
target_compile_options(segreduce_stub PRIVATE -w)
set_target_properties(segreduce_stub PROPERTIES EXCLUDE_FROM_ALL ON UNITY_BUILD OFF)
