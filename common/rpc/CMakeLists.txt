# pkg-config has no entry for gRPC's reflection plugin.
find_library(GRPC_REFLECTION grpc++_reflection HINTS ${grpc_LIBRARY_DIRS} REQUIRED)

lockstep_library(rpc .
  lockstep_tokens lockstep_grammar_proto ${GRPC_REFLECTION} prometheus-cpp::core spdlog::spdlog)
target_link_libraries(lockstep_rpc PRIVATE CLI11::CLI11)
target_compile_definitions(lockstep_rpc PRIVATE LOCKSTEP_VERSION="${PROJECT_VERSION}")
# Flags are read once, and CLI11 is slow to optimize.
set_source_files_properties(flags.cc PROPERTIES COMPILE_OPTIONS -O0)
