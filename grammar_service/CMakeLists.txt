lockstep_library(regex regex
  lockstep_base absl::flat_hash_map absl::flat_hash_set absl::inlined_vector PkgConfig::pcre2
  PkgConfig::utf8proc)
lockstep_library(grammar grammar lockstep_regex)
lockstep_library(lexer lexer lockstep_grammar)
lockstep_library(parser parser lockstep_lexer)
lockstep_library(schema schema lockstep_parser)
lockstep_library(frontend frontend lockstep_schema)
lockstep_library(mask mask lockstep_frontend lockstep_tokens)
add_subdirectory(library)

if(NOT LOCKSTEP_CORE_ONLY)
  add_subdirectory(session)
  add_subdirectory(server)
endif()
