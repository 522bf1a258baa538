add_library(chorus_util STATIC file.cc json.cc utf8.cc)
target_link_libraries(chorus_util
  PUBLIC absl::status absl::statusor absl::strings absl::str_format absl::flat_hash_map
         absl::flat_hash_set absl::function_ref nlohmann_json::nlohmann_json
  PRIVATE PkgConfig::UTF8PROC)
