add_library(chorus_util STATIC draft_file.cc file.cc file_access.cc json.cc json_text.cc
  scratch_file.cc text_decoder.cc utf8.cc)
target_link_libraries(chorus_util
  PUBLIC absl::status absl::statusor absl::strings absl::str_format absl::flat_hash_map
         absl::flat_hash_set absl::function_ref nlohmann_json::nlohmann_json
  PRIVATE PkgConfig::UTF8PROC Iconv::Iconv)
chorus_unity(chorus_util)
