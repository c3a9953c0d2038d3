lockstep_test(grammar_library . lockstep_grammar_library)
# So that it is compiled and linted. test_installed.py builds it against the installed library.
add_library(library_example OBJECT ${PROJECT_SOURCE_DIR}/examples/library/main.c)
target_include_directories(library_example PRIVATE ${PROJECT_SOURCE_DIR}/grammar_service/library)
