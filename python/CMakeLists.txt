# The wheel, which scikit-build-core builds. The package's folder is its install prefix, and so holds bin/,
# include/ and lib/ as well.
find_package(Python REQUIRED COMPONENTS Interpreter Development.SABIModule)

file(GLOB sources CONFIGURE_DEPENDS core/*.c)
Python_add_library(_core MODULE USE_SABI 3.11 WITH_SOABI ${sources})
target_link_libraries(_core PRIVATE coterie Threads::Threads m)
set_target_properties(_core PROPERTIES C_VISIBILITY_PRESET hidden INSTALL_RPATH $ORIGIN/lib)
install(TARGETS _core DESTINATION .)

# A wheel cannot hold symbolic links, so the library is one file, and a linker script stands for -lcoterie.
get_target_property(soversion coterie SOVERSION)
set_target_properties(coterie PROPERTIES VERSION ${soversion})
install(CODE "
  file(REMOVE \"\${CMAKE_INSTALL_PREFIX}/lib/libcoterie.so\")
  file(WRITE \"\${CMAKE_INSTALL_PREFIX}/lib/libcoterie.so\" \"INPUT(libcoterie.so.${soversion})\\n\")")

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/jax/CMakeLists.txt)
  add_subdirectory(jax)
endif()
