lockstep_test(grammar_session . lockstep_grammar_session)
