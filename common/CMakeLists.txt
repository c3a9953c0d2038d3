lockstep_library(base base
  absl::statusor Boost::headers fmt::fmt OpenSSL::Crypto PkgConfig::xxhash Threads::Threads)
lockstep_library(tokens tokens lockstep_base PkgConfig::pcre2 PkgConfig::utf8proc)

if(NOT LOCKSTEP_CORE_ONLY)
  lockstep_library(hub hub lockstep_base absl::cord absl::strings CURL::libcurl)
  add_subdirectory(rpc)
endif()
