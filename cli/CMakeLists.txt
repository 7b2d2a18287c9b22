# Linked with the shared library, so that `coterie bench` shows the speed that its users get.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_executable(coterie_cli ${sources})
add_executable(Coterie::cli ALIAS coterie_cli)
target_include_directories(coterie_cli PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(coterie_cli PRIVATE coterie Threads::Threads m)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(coterie_cli PROPERTIES OUTPUT_NAME coterie EXPORT_NAME cli INSTALL_RPATH $ORIGIN/${bin_to_lib})
