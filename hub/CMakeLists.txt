find_package(OpenSSL REQUIRED COMPONENTS Crypto)

add_library(chorus_hub STATIC
  checksum.cc dataset.cc downloads.cc http.cc hub.cc listing.cc model_files.cc remote_repo.cc
  repo_cache.cc settings.cc)
target_compile_definitions(chorus_hub PRIVATE CHORUS_VERSION="${PROJECT_VERSION}")
target_link_libraries(chorus_hub PUBLIC chorus_util PRIVATE CURL::libcurl OpenSSL::Crypto Threads::Threads)
chorus_unity(chorus_hub)
