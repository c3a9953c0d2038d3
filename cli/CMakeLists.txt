lockstep_library(cli . lockstep_compute_server lockstep_grammar_server ${csv_library})
lockstep_program(lockstep main.cc lockstep_cli)
