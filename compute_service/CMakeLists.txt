lockstep_library(numerics numerics lockstep_tokens)
lockstep_library(backend backend lockstep_numerics)
lockstep_library(cpu backend/cpu lockstep_backend PkgConfig::hwy)
# Highway has this file include itself, once for each instruction set.
set_source_files_properties(backend/cpu/kernels.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  # Highway marks its functions so, and g++ cannot inline them into implicit constructors, which
  # are not marked. No instruction of that extension is emitted.
  set_source_files_properties(backend/cpu/kernels.cc PROPERTIES COMPILE_OPTIONS -march=armv8-a+crypto)
endif()
add_subdirectory(backend/cuda)
lockstep_library(self_test backend/self_test lockstep_cpu)
# A program links lockstep_cuda, unless its property CUDA_BACK_END names another library.
set(chosen $<TARGET_PROPERTY:CUDA_BACK_END>)
target_link_libraries(lockstep_self_test INTERFACE $<IF:$<BOOL:${chosen}>,${chosen},lockstep_cuda>)
lockstep_library(checkpoint checkpoint lockstep_numerics)
lockstep_library(kv kv lockstep_numerics)
lockstep_library(model "model;model/families" lockstep_checkpoint lockstep_kv absl::strings)
lockstep_list_files(model_families model/families)
lockstep_library(jinja chat/jinja lockstep_tokens absl::strings)
lockstep_library(chat "chat;chat/formats" lockstep_jinja)
lockstep_list_files(chat_formats chat/formats)
lockstep_library(engine "engine;engine/speculation"
  lockstep_chat lockstep_model lockstep_self_test spdlog::spdlog)

if(NOT LOCKSTEP_CORE_ONLY)
  lockstep_library(grammar_client grammar_client lockstep_rpc)
  lockstep_library(api api lockstep_compute_proto lockstep_engine lockstep_grammar_client lockstep_hub)
  lockstep_library(http "server/http;server/http/apis" lockstep_api OpenSSL::SSL)
  lockstep_list_files(http_apis server/http/apis)
  lockstep_embed_text(playground_page kPlaygroundPage server/http/playground.html)
  lockstep_library(compute_server "server;server/grpc" lockstep_http)
  lockstep_program(lockstep-compute main.cc lockstep_compute_server)
endif()
