# Defines Coterie::coterie (shared), Coterie::static and the command, Coterie::cli.
include(${CMAKE_CURRENT_LIST_DIR}/coterie-targets.cmake)
