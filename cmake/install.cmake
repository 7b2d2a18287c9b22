# Installed files refer to each other by relative paths, so that the tree can be moved.
include(CMakePackageConfigHelpers)

install(TARGETS coterie coterie_static coterie_cli EXPORT coterie INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/coterie TYPE INCLUDE)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/coterie)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/coterie)
write_basic_package_version_file(coterie-config-version.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT coterie NAMESPACE Coterie:: FILE coterie-targets.cmake DESTINATION ${package_folder})
install(FILES cmake/coterie-config.cmake ${PROJECT_BINARY_DIR}/coterie-config-version.cmake
        DESTINATION ${package_folder})

get_filename_component(prefix "${CMAKE_INSTALL_PREFIX}/" ABSOLUTE)
file(RELATIVE_PATH pkgconfig_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${prefix})
file(RELATIVE_PATH prefix_to_include ${prefix} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
file(RELATIVE_PATH prefix_to_lib ${prefix} ${CMAKE_INSTALL_FULL_LIBDIR})
if(NOT prefix STREQUAL /usr)
  set(rpath "-Wl,-rpath,\${libdir}")  # so that programs find the library under any prefix
endif()
configure_file(cmake/coterie.pc.in coterie.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/coterie.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
