# Part of Coterie's build, and also a project of its own that uses an installed copy.
cmake_minimum_required(VERSION 3.18)
project(CoterieExamples C)

if(NOT TARGET Coterie::coterie)
  find_package(Coterie REQUIRED)
endif()

add_executable(all_reduce all_reduce.c)
target_link_libraries(all_reduce PRIVATE Coterie::coterie)
