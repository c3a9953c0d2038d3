# liblockstep_grammar and its CMake package. The Python module links the same code statically.
lockstep_library(grammar_library . lockstep_mask)

# It is linked into shared objects, and so is all that it uses.
foreach(name base gguf tokens regex grammar lexer parser schema frontend mask grammar_library)
  set_target_properties(lockstep_${name} PROPERTIES POSITION_INDEPENDENT_CODE ON
    CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
endforeach()
if(SKBUILD)
  return()
endif()

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
add_library(lockstep_grammar_shared SHARED lockstep_grammar.h)
target_link_libraries(lockstep_grammar_shared PRIVATE "$<LINK_LIBRARY:WHOLE_ARCHIVE,lockstep_grammar_library>")
target_link_options(lockstep_grammar_shared PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
# SOVERSION rises only when a program that was built with the previous one would break.
set_target_properties(lockstep_grammar_shared PROPERTIES OUTPUT_NAME lockstep_grammar EXPORT_NAME grammar
  VERSION ${PROJECT_VERSION} SOVERSION 0 LINKER_LANGUAGE CXX PUBLIC_HEADER lockstep_grammar.h
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/lockstep_grammar)
write_basic_package_version_file(lockstep_grammarConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(TARGETS lockstep_grammar_shared EXPORT lockstep_grammar
  LIBRARY COMPONENT library PUBLIC_HEADER COMPONENT library
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT lockstep_grammar FILE lockstep_grammarConfig.cmake NAMESPACE lockstep::
  DESTINATION ${package_folder} COMPONENT library)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/lockstep_grammarConfigVersion.cmake
  DESTINATION ${package_folder} COMPONENT library)
