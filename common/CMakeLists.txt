lockstep_library(base base
  absl::statusor absl::cord Boost::headers ${fmt_library} OpenSSL::Crypto PkgConfig::xxhash Threads::Threads)
lockstep_library(gguf gguf lockstep_base absl::strings)
lockstep_library(tokens tokens lockstep_gguf PkgConfig::pcre2 PkgConfig::utf8proc)

if(NOT LOCKSTEP_CORE_ONLY)
  lockstep_library(hub hub lockstep_gguf absl::strings CURL::libcurl)

  lockstep_library(program program lockstep_base absl::strings prometheus-cpp::core spdlog::spdlog)
  target_link_libraries(lockstep_program PRIVATE CLI11::CLI11)
  target_compile_definitions(lockstep_program PRIVATE LOCKSTEP_VERSION="${PROJECT_VERSION}")
  # Flags are read once, and CLI11 is slow to optimize.
  set_source_files_properties(program/flags.cc PROPERTIES COMPILE_OPTIONS -O0)

  # pkg-config has no entry for gRPC's reflection plugin.
  find_library(GRPC_REFLECTION grpc++_reflection HINTS ${grpc_LIBRARY_DIRS} REQUIRED)
  lockstep_library(rpc rpc lockstep_grammar_proto lockstep_program lockstep_tokens ${GRPC_REFLECTION})
endif()
