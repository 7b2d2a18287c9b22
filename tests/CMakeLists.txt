find_library(CMOCKA_LIBRARY cmocka REQUIRED)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support_sources} $<TARGET_OBJECTS:coterie_objects>)
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test_support PUBLIC coterie_objects ${CMOCKA_LIBRARY})

add_library(test_skips OBJECT skips.c)
target_link_libraries(test_skips PRIVATE test_support)
target_link_options(test_skips INTERFACE LINKER:--wrap=_skip,--wrap=_cmocka_run_group_tests)

# Each LAYER/NAME_test.c is one cmocka program, which ctest knows as LAYER_NAME, with the label LAYER.
file(GLOB test_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.c)
foreach(source ${test_sources})
  string(REGEX REPLACE "(.*)/(.*)_test.c" "\\1_\\2" name ${source})
  add_executable(${name}_test ${source})
  target_link_libraries(${name}_test PRIVATE test_support test_skips)
  add_test(NAME ${name} COMMAND ${name}_test)
  get_filename_component(layer ${source} DIRECTORY)
  set_tests_properties(${name} PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77 LABELS ${layer})
endforeach()

# These mostly sleep. They go first and one at a time, in the one job more than cores that ctest is given.
set_tests_properties(bootstrap_job_report comm_create_group comm_fence comm_message_rules comm_stall comm_warning
  hosts_namespaces PROPERTIES COST 1000 RESOURCE_LOCK spare_job)

add_subdirectory(bootstrap)
add_subdirectory(kernels)
add_subdirectory(cli)
add_subdirectory(gpu)
add_subdirectory(hlo/fuzz)
add_subdirectory(comm)
add_subdirectory(chaos)
add_subdirectory(hosts)
add_subdirectory(transport)
if(NOT COTERIE_SANITIZE)
  add_subdirectory(traffic)
endif()
foreach(layer chaos gpu kernels)
  set_property(DIRECTORY ${layer} PROPERTY LABELS ${layer})
endforeach()
