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
set(standard_sources ${generated}/health.pb.cc ${generated}/reflection.pb.cc)
add_custom_command(OUTPUT ${standard_sources} ${generated}/health.pb.h ${generated}/reflection.pb.h
  COMMAND protobuf::protoc -I . --cpp_out ${generated} health.proto reflection.proto
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  DEPENDS health.proto reflection.proto)
set_source_files_properties(${standard_sources} PROPERTIES COMPILE_OPTIONS -w)

segreduce_library(daemon
  SOURCES address.cc admission.cc call.cc certificates.cc crew.cc daemon.cc flags.cc health.cc
    listener.cc log.cc metrics.cc read_file.cc reduce_stream.cc reflection.cc service.cc tokens.cc
    transfers.cc unary.cc ${standard_sources}
  PUBLIC segreduce_handlers
  PRIVATE segreduce_files absl::function_ref absl::strings absl::synchronization absl::time
    CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json OpenSSL::SSL prometheus-cpp::pull
    spdlog::spdlog)
if(TARGET absl::log_sink_registry)  # Current gRPC and Protobuf log through it.
  target_link_libraries(segreduce_daemon PRIVATE
    absl::log_globals absl::log_initialize absl::log_sink_registry)
  set_source_files_properties(listener.cc PROPERTIES COMPILE_DEFINITIONS SEGREDUCE_ABSEIL_LOGS)
endif()

segreduce_program(segreduce-server SOURCES main.cc LINK segreduce_daemon segreduce_cpu segreduce_cuda)
