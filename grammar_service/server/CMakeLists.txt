lockstep_library(grammar_server . lockstep_grammar_session lockstep_rpc)
lockstep_program(lockstep-grammar ../main.cc lockstep_grammar_server)
