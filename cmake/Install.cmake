# What `cmake --install` and CPack deliver. It can be moved afterwards.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS ${COSTATE_LAYERS} costate_costate EXPORT costate-targets FILE_SET HEADERS
        INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
if(TARGET costate_program)
  install(TARGETS costate_program)
endif()
if(TARGET costate_gpu)
  # Optional, since `make demo` on a machine without a GPU does not build it.
  install(TARGETS costate_gpu LIBRARY DESTINATION "${CMAKE_INSTALL_BINDIR}/../lib/costate" OPTIONAL)
endif()
install(FILES LICENSE DESTINATION "${CMAKE_INSTALL_DATADIR}/doc/costate")

set(destination "${CMAKE_INSTALL_DATADIR}/cmake/costate")
set(version_file "${PROJECT_BINARY_DIR}/costate-config-version.cmake")
write_basic_package_version_file("${version_file}" COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
install(EXPORT costate-targets NAMESPACE costate:: DESTINATION "${destination}")
install(FILES cmake/costate-config.cmake cmake/costate-cuda.cmake "${version_file}"
        DESTINATION "${destination}")

file(RELATIVE_PATH headers_from_pc "${CMAKE_INSTALL_FULL_DATADIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(cmake/costate.pc.in costate.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/costate.pc" DESTINATION "${CMAKE_INSTALL_DATADIR}/pkgconfig")

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_SOURCE_IGNORE_FILES "/[.]git/" "^${PROJECT_SOURCE_DIR}/build")
  include(CPack)
endif()
