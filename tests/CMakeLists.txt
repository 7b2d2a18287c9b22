find_library(CMOCKA_LIBRARY cmocka REQUIRED)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support_sources} $<TARGET_OBJECTS:coterie_objects>)
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test_support PUBLIC coterie_objects ${CMOCKA_LIBRARY})

# Each LAYER/NAME_test.c is one cmocka program, which ctest knows as LAYER_NAME.
file(GLOB test_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.c)
foreach(source ${test_sources})
  string(REGEX REPLACE "(.*)/(.*)_test.c" "\\1_\\2" name ${source})
  add_executable(${name}_test ${source})
  target_link_libraries(${name}_test PRIVATE test_support)
  add_test(NAME ${name} COMMAND ${name}_test)
  set_tests_properties(${name} PROPERTIES TIMEOUT 300)
endforeach()

add_subdirectory(kernels)
add_subdirectory(cli)
add_subdirectory(gpu)
add_subdirectory(hlo/fuzz)
add_subdirectory(comm)
add_subdirectory(chaos)
