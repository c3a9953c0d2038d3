# A folder is a target. FOLDER is relative to the calling CMakeLists.txt.

# lockstep_library(NAME FOLDER [dependency...]) builds the folder's sources as lockstep_NAME.
# FOLDER may be a list, for a folder and its subfolders.
function(lockstep_library name folders)
  list(TRANSFORM folders APPEND /*.cc OUTPUT_VARIABLE patterns)
  list(TRANSFORM folders APPEND /*.h OUTPUT_VARIABLE header_patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns} ${header_patterns})
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
  add_library(lockstep_${name} STATIC ${sources})
  set_target_properties(lockstep_${name} PROPERTIES LINKER_LANGUAGE CXX)
  target_include_directories(lockstep_${name} PUBLIC ${PROJECT_SOURCE_DIR}
    PRIVATE ${PROJECT_BINARY_DIR}/include)
  target_link_libraries(lockstep_${name} PUBLIC ${ARGN})
endfunction()

# lockstep_list_files(NAME FOLDER) writes generated/NAME.h, which defines the macro LOCKSTEP_NAME(X)
# as X(SomeName) for each some_name.cc in the folder. A source with a header of its own is a helper,
# and is left out. So a new model family, chat format or HTTP API is one new file.
function(lockstep_list_files name folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
  foreach(source IN LISTS sources)
    cmake_path(REPLACE_EXTENSION source .h OUTPUT_VARIABLE header)
    if(EXISTS ${header})
      continue()
    endif()
    cmake_path(GET source STEM stem)
    string(REPLACE _ ";" words ${stem})
    string(APPEND entries " X(")
    foreach(word IN LISTS words)
      string(SUBSTRING ${word} 0 1 initial)
      string(SUBSTRING ${word} 1 -1 rest)
      string(TOUPPER ${initial} initial)
      string(APPEND entries ${initial}${rest})
    endforeach()
    string(APPEND entries ")")
  endforeach()
  string(TOUPPER ${name} macro)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/include/generated/${name}.h
    CONTENT "#pragma once\n#define LOCKSTEP_${macro}(X)${entries}\n")
endfunction()

# lockstep_embed_text(NAME CONSTANT FILE) writes generated/NAME.h, in which CONSTANT is the file's text.
function(lockstep_embed_text name constant file)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} text)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/include/generated/${name}.h @ONLY
    CONTENT "#pragma once\ninline constexpr char @constant@[] = R\"embedded(@text@)embedded\";\n")
endfunction()

# lockstep_program(NAME SOURCE [dependency...]) puts a program for users in bin/.
function(lockstep_program name source)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE ${ARGN})
  set_target_properties(${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin UNITY_BUILD OFF)
endfunction()

# lockstep_test(NAME FOLDER [dependency...]) builds the folder's *_test.cc as NAME_test.
function(lockstep_test name folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*_test.cc)
  add_executable(${name}_test ${sources})
  target_link_libraries(${name}_test PRIVATE lockstep_test_support GTest::gmock_main ${ARGN})
  # Tests take longer to optimize than to run.
  target_compile_options(${name}_test PRIVATE -O0)
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 600)
endfunction()

# lockstep_test_program(NAME SOURCE [dependency...]) puts a program that tests or benchmarks
# drive in test-bin/.
function(lockstep_test_program name source)
  lockstep_program(${name} ${source} ${ARGN})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin)
endfunction()
