lockstep_library(compute_server .
  lockstep_chat lockstep_compute_proto lockstep_engine lockstep_hub lockstep_rpc)
# The service hosts the HTTP API, and that calls its generator, so they are one target.
file(GLOB http_sources CONFIGURE_DEPENDS http/*.cc http/*.h)
target_sources(lockstep_compute_server PRIVATE ${http_sources})
target_link_libraries(lockstep_compute_server PRIVATE OpenSSL::SSL)
lockstep_program(lockstep-compute ../main.cc lockstep_compute_server)
