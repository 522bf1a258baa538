#include "models/convert/side_files.h"

#include <fcntl.h>

#include <algorithm>

#include "text/chat/deepseek_templates.h"
#include "util/file.h"
#include "util/json.h"
#include "util/status.h"

namespace chorus::convert {
namespace {

namespace fs = std::filesystem;

constexpr int kFormatVersion = 1;

absl::Status CopyPresent(std::initializer_list<const char*> names, const fs::path& from,
                         const fs::path& to) {
  for (const char* name : names) {
    if (PathExists(from / name)) RETURN_IF_ERROR(CopyFile(from / name, to / name));
  }
  return absl::OkStatus();
}

absl::Status CopyTemplates(const fs::path& from, const fs::path& to) {
  RETURN_IF_ERROR(CopyPresent({"chat_template.jinja", "chat_template.json"}, from, to));
  for (const fs::path published : kDeepSeekEncoders) {
    const fs::path name = published.filename();
    const fs::path encoder = from / (PathExists(from / published) ? published : name);
    if (PathExists(encoder)) RETURN_IF_ERROR(CopyFile(encoder, to / name));
  }
  if (!IsDirectory(from / kMoreTemplates)) return absl::OkStatus();
  std::error_code error;
  fs::create_directory(to / kMoreTemplates, error);
  for (fs::directory_iterator entry(from / kMoreTemplates, error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry->path().extension() != ".jinja") continue;
    RETURN_IF_ERROR(CopyFile(entry->path(), to / kMoreTemplates / entry->path().filename()));
  }
  return error ? Invalid("cannot read ", (from / kMoreTemplates).string(), ": ", error.message())
               : absl::OkStatus();
}

absl::StatusOr<Aliases> ParseAliases(const Json& all) {
  Aliases aliases;
  for (const auto& [usual, names] : all.items()) {
    // The embedding's name, the head's, or both.
    if (!names.is_array() || names.empty() || names.size() > 2 ||
        !std::all_of(names.begin(), names.end(),
                     [](const Json& name) { return name.is_string(); })) {
      return Invalid("hf_names must give each tensor one or two names, not ", PreviewJson(names));
    }
    aliases[usual] = names.get<std::vector<std::string>>();
  }
  return aliases;
}

absl::StatusOr<DTypes> ParseDTypes(const Json& all) {
  DTypes dtypes;
  for (const auto& [usual, name] : all.items()) {
    if (name != "bf16" && name != "fp16") {
      return Invalid("hf_dtypes must give each tensor bf16 or fp16, not ", PreviewJson(name));
    }
    dtypes[usual] = name == "bf16" ? DType::kBF16 : DType::kF16;
  }
  return dtypes;
}

}  // namespace

absl::Status CopyFile(const fs::path& from, const fs::path& to) {
  ASSIGN_OR_RETURN(File source, File::OpenToRead(from));
  ASSIGN_OR_RETURN(File copy, File::Open(to, O_WRONLY | O_CREAT | O_EXCL));
  std::string buffer(size_t{1} << 16, '\0');
  for (size_t count = 1; count > 0;) {
    ASSIGN_OR_RETURN(count, source.ReadSome(buffer));
    RETURN_IF_ERROR(copy.Write({buffer.data(), count}));
  }
  return copy.Sync();
}

absl::Status CopyTokenizer(const TokenizerSource& source, const fs::path& model_folder,
                           const fs::path& to) {
  using Kind = TokenizerSource::Kind;
  const fs::path own = source.file.parent_path();
  if (source.kind == Kind::kVocabAndMerges) {
    RETURN_IF_ERROR(CopyFile(source.file, to / "vocab.json"));
    RETURN_IF_ERROR(CopyFile(source.merges, to / "merges.txt"));
  } else if (source.kind == Kind::kSentencePiece) {
    RETURN_IF_ERROR(CopyFile(source.file, to / "tokenizer.model"));
  } else if (source.kind == Kind::kTekken) {
    RETURN_IF_ERROR(CopyFile(source.file, to / "tekken.json"));
  } else if (source.kind == Kind::kTiktoken) {
    RETURN_IF_ERROR(CopyFile(source.file, to / "tiktoken.model"));
  } else {
    RETURN_IF_ERROR(CopyFile(source.file, to / "tokenizer.json"));
  }
  if (source.file.filename() == "tokenizer.json") {  // other programs may want its older forms
    RETURN_IF_ERROR(CopyPresent({"tokenizer.model", "vocab.json", "merges.txt"}, own, to));
  }
  RETURN_IF_ERROR(CopyPresent({"added_tokens.json"}, own, to));

  const fs::path settings = PathExists(own / "tokenizer_config.json") ? own : model_folder;
  // Beside a bare vocabulary, another tokenizer's settings would add their tokens to it.
  RETURN_IF_ERROR(CopyPresent({"tokenizer_config.json", "special_tokens_map.json"},
                              source.kind == Kind::kTokenizerJson ? settings : own, to));
  return CopyTemplates(settings, to);
}

absl::Status WriteRecord(const HfLayout& layout, const fs::path& root) {
  Json record = {{"format_version", kFormatVersion}, {"hf_names", layout.names}};
  for (const auto& [name, dtype] : layout.dtypes) record["hf_dtypes"][name] = NameOf(dtype);
  if (layout.unstacked_experts) record["hf_unstacked_experts"] = true;
  return WriteFileAtomically(root / kRecordFile, DumpJson(record, 2) + "\n");
}

absl::StatusOr<HfLayout> ReadRecord(const fs::path& root) {
  const fs::path path = root / kRecordFile;
  HfLayout layout;
  if (!PathExists(path)) return layout;
  ASSIGN_OR_RETURN(const Json record, ReadJsonObject(path));
  const Json* version = FindMember(record, "format_version");
  if (version == nullptr || *version != kFormatVersion) {
    return Unsupported(path.string(), ": this release reads only format_version ", kFormatVersion);
  }
  ASSIGN_OR_RETURN(layout.names,
                   Annotate(ParseAliases(record.value("hf_names", Json())), path.native()));
  ASSIGN_OR_RETURN(layout.dtypes,
                   Annotate(ParseDTypes(record.value("hf_dtypes", Json())), path.native()));
  layout.unstacked_experts = record.value("hf_unstacked_experts", Json()) == true;
  return layout;
}

}  // namespace chorus::convert
