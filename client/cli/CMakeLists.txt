find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
# Debian's CMake package for libzip fails unless libzip's programs are installed too.
find_library(SEGREDUCE_ZIP_LIBRARY zip REQUIRED)
find_path(SEGREDUCE_ZIP_INCLUDE_DIR zip.h REQUIRED)

segreduce_program(segreduce
  SOURCES array_files.cc array_text.cc bench.cc command_flags.cc commands.cc convert.cc group.cc
    inputs.cc interrupt.cc lookup.cc lookup_workload.cc main.cc number_list.cc operations.cc
    output_file.cc print.cc reduce.cc reduce_workload.cc tick_text.cc times.cc upload.cc write.cc
  LINK segreduce_client segreduce_files segreduce_proto absl::cleanup absl::function_ref
    absl::strings absl::time CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json
    ${SEGREDUCE_ZIP_LIBRARY})
target_include_directories(segreduce SYSTEM PRIVATE ${SEGREDUCE_ZIP_INCLUDE_DIR})
target_compile_definitions(segreduce PRIVATE SEGREDUCE_VERSION="${PROJECT_VERSION}")
# It is mostly CLI11 and JSON, and the client does the heavy work. -O3 takes half as long again.
target_compile_options(segreduce PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O1>)
