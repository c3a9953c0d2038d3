cmake_minimum_required(VERSION 3.25)
project(lockstep_library_example LANGUAGES C)

find_package(lockstep_grammar 0.1 REQUIRED)
add_executable(example main.c)
target_link_libraries(example PRIVATE lockstep::grammar)
