# Every layer is compiled once; the shared library, the static one and the tests all use these objects.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(coterie_objects OBJECT ${sources})
target_include_directories(coterie_objects PUBLIC ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(coterie_objects PUBLIC Threads::Threads m)
set_target_properties(coterie_objects PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)

add_library(coterie SHARED $<TARGET_OBJECTS:coterie_objects>)
target_include_directories(coterie PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(coterie PRIVATE Threads::Threads m)
set_target_properties(coterie PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
