lockstep_test_program(chat_driver chat_driver.cc lockstep_chat)
lockstep_test(chat . lockstep_chat)
