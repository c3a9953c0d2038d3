# The sessions use no gRPC, but lockstep_program's logging does.
lockstep_test(grammar_session . lockstep_grammar_session lockstep_program PkgConfig::grpc)
