find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
add_compile_definitions(SEGREDUCE_VERSION="${PROJECT_VERSION}")

# From message to message, with no transport, so that a fuzzer can call it.
segreduce_library(handlers
  SOURCES handlers.cc
  PUBLIC segreduce_pool segreduce_proto
  PRIVATE fmt::fmt)

set(generated ${PROJECT_BINARY_DIR}/generated)
add_custom_command(OUTPUT ${generated}/health.pb.cc ${generated}/health.pb.h
  COMMAND protobuf::protoc -I . --cpp_out ${generated} health.proto
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  DEPENDS health.proto)
set_source_files_properties(${generated}/health.pb.cc PROPERTIES COMPILE_OPTIONS -w)

segreduce_library(daemon
  SOURCES address.cc admission.cc call.cc certificates.cc daemon.cc event_loop.cc flags.cc
    listener.cc log.cc metrics.cc read_file.cc reduce_stream.cc service.cc tokens.cc transfers.cc
    unary.cc ${generated}/health.pb.cc
  PUBLIC segreduce_handlers
  PRIVATE segreduce_files absl::strings absl::time CLI11::CLI11 fmt::fmt gRPC::grpc++_reflection
    nlohmann_json::nlohmann_json OpenSSL::SSL prometheus-cpp::pull spdlog::spdlog)

segreduce_program(segreduce-server SOURCES main.cc LINK segreduce_daemon segreduce_cpu segreduce_cuda)
