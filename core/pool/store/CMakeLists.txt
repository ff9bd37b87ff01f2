find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(SQLite3 3.37 REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash>=0.8)

segreduce_library(store
  SOURCES
    attributes.cc checksum.cc contents.cc database.cc draft.cc file_system.cc maintenance.cc
    manifest.cc row_file.cc state_directory.cc store.cc
  PUBLIC segreduce_device absl::function_ref Threads::Threads
  PRIVATE absl::cleanup absl::strings fmt::fmt nlohmann_json::nlohmann_json PkgConfig::xxhash
    SQLite::SQLite3)
