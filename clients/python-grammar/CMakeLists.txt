# The Python module of the grammar library. pyproject.toml in the root builds it as a wheel. In any
# other build, the package can be imported from python/ in the build folder.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_folder OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
unset(nanobind_DIR CACHE)
find_package(nanobind CONFIG REQUIRED PATHS ${nanobind_folder} NO_DEFAULT_PATH)

set(CMAKE_UNITY_BUILD OFF)
nanobind_add_module(_native NB_SUPPRESS_WARNINGS NOMINSIZE module.cc)
target_link_libraries(_native PRIVATE lockstep_grammar_library)
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)

if(NOT SKBUILD)
  set(package ${PROJECT_BINARY_DIR}/python/lockstep_grammar)
  set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
  configure_file(lockstep_grammar/__init__.py ${package}/__init__.py COPYONLY)
  return()
endif()

# Debian's static Abseil cannot be linked into a shared object, so its libraries are bundled. Their
# names hold their exact version. Unlike a RUNPATH, an RPATH also serves their own dependencies.
set_target_properties(_native PROPERTIES INSTALL_RPATH $ORIGIN/lib)
target_link_options(_native PRIVATE LINKER:--disable-new-dtags)
install(TARGETS _native RUNTIME_DEPENDENCY_SET bundled LIBRARY DESTINATION lockstep_grammar)
install(RUNTIME_DEPENDENCY_SET bundled PRE_INCLUDE_REGEXES absl PRE_EXCLUDE_REGEXES .*
  LIBRARY DESTINATION lockstep_grammar/lib)
# The notices of the libraries that the module contains, where the system has them.
foreach(package libabsl-dev libfmt-dev libpcre2-dev libssl-dev libutf8proc-dev libxxhash-dev)
  file(REAL_PATH /usr/share/doc/${package}/copyright notice)
  install(FILES ${notice} DESTINATION lockstep_grammar/notices RENAME ${package}.txt OPTIONAL)
endforeach()
