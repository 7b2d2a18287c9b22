# The handlers that XLA calls. They need one header of jaxlib's to build, and nothing of it to load.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import importlib.util; print(importlib.util.find_spec('jaxlib').origin)"
  OUTPUT_VARIABLE jaxlib_origin ERROR_QUIET)
get_filename_component(jaxlib "${jaxlib_origin}" DIRECTORY)
if(NOT EXISTS "${jaxlib}/include/xla/ffi/api/c_api.h")
  message(FATAL_ERROR "The package is built against jaxlib's FFI header: pip install --no-deps jaxlib")
endif()

file(GLOB sources CONFIGURE_DEPENDS handlers/*.c)
Python_add_library(_handlers MODULE USE_SABI 3.11 WITH_SOABI ${sources})
target_include_directories(_handlers SYSTEM PRIVATE ${jaxlib}/include)
target_link_libraries(_handlers PRIVATE coterie Threads::Threads)
set_target_properties(_handlers PROPERTIES INSTALL_RPATH $ORIGIN/../lib)

Python_add_library(_wire MODULE USE_SABI 3.11 WITH_SOABI wire.c)

foreach(module _handlers _wire)
  set_target_properties(${module} PROPERTIES C_VISIBILITY_PRESET hidden)
  install(TARGETS ${module} DESTINATION jax)
endforeach()
