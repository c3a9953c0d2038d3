lockstep_test(grammar_frontend frontend lockstep_frontend lockstep_mask)
lockstep_test(grammar_mask mask lockstep_frontend lockstep_mask)
lockstep_test_program(matcher_driver mask/matcher_driver.cc lockstep_frontend lockstep_mask)
if(LOCKSTEP_SANITIZE MATCHES fuzzer)
  lockstep_test_program(fuzzer fuzz/fuzzer.cc lockstep_mask -fsanitize=fuzzer)
else()
  add_library(fuzzer_entry OBJECT fuzz/fuzzer.cc)  # So that it is compiled and linted all the same.
  target_link_libraries(fuzzer_entry PRIVATE lockstep_mask)
endif()

if(NOT LOCKSTEP_CORE_ONLY)
  add_subdirectory(session)
  add_subdirectory(server)
endif()
