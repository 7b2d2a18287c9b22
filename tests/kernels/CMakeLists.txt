# The tables that this processor runs, according to Linux, with the flags that their conversions need.
file(STRINGS /proc/cpuinfo cpu REGEX "^(flags|Features)" LIMIT_COUNT 1)
set(native_tables scalar)
if(cpu MATCHES " asimd")
  list(APPEND native_tables neon)
elseif(cpu MATCHES " avx2" AND cpu MATCHES " f16c")
  list(APPEND native_tables avx2)
  if(cpu MATCHES " avx512bw" AND cpu MATCHES " avx512dq" AND cpu MATCHES " avx512vl")
    list(APPEND native_tables avx512)
  endif()
endif()
set(avx2_flags -mavx2 -mf16c)
set(avx512_flags -mavx512bw -mavx512dq -mavx512vl)
list(GET native_tables -1 best_table)

target_sources(kernels_tables_test PRIVATE checks.c)
target_compile_definitions(kernels_tables_test PRIVATE BEST_TABLE="${best_table}")

# The rest would be no different, or cannot run, under a sanitizer.
if(COTERIE_SANITIZE)
  return()
endif()

if(best_table STREQUAL avx2)
  add_library(kernels_wide STATIC wide.c)
  target_link_libraries(kernels_wide PRIVATE coterie_objects)
  target_compile_options(kernels_wide PRIVATE -O1 -Wno-psabi -DCOTERIE_UNSPECIALISED_KERNELS)
  target_link_libraries(kernels_tables_test PRIVATE kernels_wide)
  target_compile_definitions(kernels_tables_test PRIVATE WITH_WIDE_TABLE)
endif()

# Building the target kernels_exhaustive narrows all 2^32 floats, which takes a minute or two for each table.
add_custom_target(kernels_exhaustive)
foreach(table ${native_tables})
  set(program kernels_conversions_${table})
  add_executable(${program} conversions.c)
  target_include_directories(${program} PRIVATE $<TARGET_PROPERTY:coterie_objects,INCLUDE_DIRECTORIES>)
  target_compile_definitions(${program} PRIVATE TABLE_SOURCE="kernels/${table}.c" COTERIE_UNSPECIALISED_KERNELS)
  target_compile_options(${program} PRIVATE ${${table}_flags})
  target_link_libraries(${program} PRIVATE m)
  add_test(NAME ${program} COMMAND ${program})
  add_custom_target(${program}_exhaustive COMMAND ${program} --all)
  add_dependencies(kernels_exhaustive ${program}_exhaustive)
endforeach()

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_executable(kernels_run_checks run_checks.c checks.c)
  target_link_libraries(kernels_run_checks PRIVATE test_support)
  function(add_dispatch_test name cpu table)
    add_test(NAME kernels_${name} COMMAND qemu-x86_64 -cpu ${cpu} $<TARGET_FILE:kernels_run_checks> ${table} modes)
  endfunction()
  add_dispatch_test(without_avx core2duo scalar)
  add_dispatch_test(without_f16c Haswell,-f16c scalar)
  add_dispatch_test(without_saved_registers Haswell,-xsave scalar)
  add_dispatch_test(without_avx512 Haswell avx2)

  # Tests compile for aarch64 themselves, so that building the project never needs the cross compiler.
  function(add_aarch64_test name)
    cmake_parse_arguments(PARSE_ARGV 1 the "" "" "COMPILE;RUN")
    get_directory_property(options DIRECTORY ${PROJECT_SOURCE_DIR} COMPILE_OPTIONS)
    set(program ${CMAKE_CURRENT_BINARY_DIR}/${name})
    add_test(NAME ${name}_build WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
             COMMAND aarch64-linux-gnu-gcc -std=c11 -O3 -static -D_GNU_SOURCE ${options} -Iinclude -Isrc -Itests
                     ${the_COMPILE} -lm -o ${program})
    add_test(NAME ${name} COMMAND qemu-aarch64 ${program} ${the_RUN})
    set_tests_properties(${name}_build PROPERTIES FIXTURES_SETUP ${name})
    set_tests_properties(${name} PROPERTIES FIXTURES_REQUIRED ${name})
  endfunction()
  add_aarch64_test(kernels_neon RUN neon COMPILE
                   tests/kernels/run_checks.c tests/kernels/checks.c tests/support/reference.c src/kernels/kernels.c
                   src/kernels/scalar.c src/kernels/neon.c src/base/dtype.c src/base/status.c src/base/text.c)
  add_aarch64_test(kernels_conversions_neon COMPILE
                   tests/kernels/conversions.c "-DTABLE_SOURCE=<kernels/neon.c>" -DCOTERIE_UNSPECIALISED_KERNELS)
endif()

get_directory_property(tests TESTS)
set_tests_properties(${tests} PROPERTIES TIMEOUT 300 ENVIRONMENT COTERIE_ISA=)
