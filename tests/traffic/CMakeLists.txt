# The compiler makes this copy of the shared-memory backend report every load and store to meter.c, by the calls
# that it has for a kernel's address sanitizer.
file(GLOB metered_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/backends/shm/*.c)
add_library(metered OBJECT ${metered_sources} ${PROJECT_SOURCE_DIR}/src/bootstrap/group.c)
target_include_directories(metered PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
set_target_properties(metered PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_compile_options(metered PRIVATE -O1 -fsanitize=kernel-address)
foreach(setting asan-instrumentation-with-call-threshold=0 asan-stack=0 asan-globals=0)
  target_compile_options(metered PRIVATE "SHELL:$<IF:$<C_COMPILER_ID:GNU>,--param=,-mllvm ->${setting}")
endforeach()

add_executable(traffic traffic.c meter.c $<TARGET_OBJECTS:metered>)
target_include_directories(traffic PRIVATE $<TARGET_PROPERTY:test_support,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(traffic PRIVATE $<TARGET_FILE:test_support> ${CMOCKA_LIBRARY} Threads::Threads m ${CMAKE_DL_LIBS})
target_link_options(traffic PRIVATE LINKER:--wrap=wait_until)
add_dependencies(traffic test_support)
