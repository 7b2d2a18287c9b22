cmake_minimum_required(VERSION 3.18)

file(STRINGS include/coterie/api.h version_lines REGEX "^#define COT_VERSION_")
string(REGEX MATCHALL "[0-9]+" version_numbers "${version_lines}")
list(JOIN version_numbers "." version)
project(Coterie VERSION ${version} DESCRIPTION "Collective communication for threads and processes" LANGUAGES C)

option(BUILD_TESTING "Build the tests, which need cmocka" ON)
option(COTERIE_WERROR "Treat warnings as errors" OFF)
set(COTERIE_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_compile_definitions(_GNU_SOURCE)
# A fused multiply-add would make the bits depend on the instruction set.
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla -ffp-contract=off)
if(COTERIE_WERROR)
  add_compile_options(-Werror)
endif()
if(COTERIE_SANITIZE)
  add_compile_options(-fsanitize=${COTERIE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g)
  add_link_options(-fsanitize=${COTERIE_SANITIZE})
  # TSan does not model fences; ours order wake-ups and re-checks, never the data itself.
  add_compile_options($<$<C_COMPILER_ID:GNU>:-Wno-tsan>)
endif()

find_package(Threads REQUIRED)
add_subdirectory(src)

if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()
