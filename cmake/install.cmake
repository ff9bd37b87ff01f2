# The programs, and a CMake package with segreduce::client and, with CUDA, segreduce::core.
include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/segreduce)

# Each part has an export file of its own, so that a program needs only that part's dependencies.
# Headers include one another from the repository's root, which becomes include/segreduce.
function(segreduce_install_part part)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "LIBRARIES;HEADERS")
  list(TRANSFORM arg_LIBRARIES PREPEND segreduce_)
  install(TARGETS ${arg_LIBRARIES} EXPORT ${part}
    ARCHIVE COMPONENT development
    INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR} ${CMAKE_INSTALL_INCLUDEDIR}/segreduce)
  install(EXPORT ${part} NAMESPACE segreduce:: DESTINATION ${package_dir} COMPONENT development)
  file(GLOB headers RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS ${arg_HEADERS})
  foreach(header IN LISTS headers)
    cmake_path(GET header PARENT_PATH folder)
    string(REGEX REPLACE ".*include/segreduce" "" folder "${folder}")
    install(FILES ${header} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/segreduce/${folder}
      COMPONENT development)
  endforeach()
endfunction()

segreduce_install_part(base LIBRARIES reduce HEADERS core/reduce/*.h)
if(TARGET segreduce_client)
  segreduce_install_part(client
    LIBRARIES client proto messages
    HEADERS client/cpp/*.h client/cpp/include/segreduce/*.h)
endif()
if(TARGET segreduce_core)
  segreduce_install_part(core
    LIBRARIES core cuda kernels device
    HEADERS core/include/segreduce/*.h core/device/*.h core/cuda/address.h core/cuda/in_process.h)
endif()
foreach(program segreduce segreduce-server)
  if(TARGET ${program})
    set_target_properties(${program} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
    install(TARGETS ${program} COMPONENT programs)
  endif()
endforeach()

write_basic_package_version_file(segreduce-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/segreduce-config.cmake ${PROJECT_BINARY_DIR}/segreduce-config-version.cmake
  DESTINATION ${package_dir} COMPONENT development)

set(CPACK_GENERATOR TGZ)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_PACKAGE_CONTACT "segreduce" CACHE STRING "The maintainer that a .deb names")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libabsl-dev, libfmt-dev, libgrpc++-dev, protobuf-compiler-grpc")
include(CPack)
