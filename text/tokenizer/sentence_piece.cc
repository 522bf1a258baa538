#include "text/tokenizer/sentence_piece.h"

#include <sentencepiece_model.pb.h>
#include <sentencepiece_processor.h>

#include <limits>
#include <optional>

#include "text/tokenizer/side_files.h"
#include "util/file.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus::tokenization {
namespace {

using sentencepiece::SentencePieceProcessor;

absl::StatusOr<std::string> ReadBytes(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const File file, File::OpenToRead(path));
  ASSIGN_OR_RETURN(const uint64_t size, file.Size());
  if (size > kMaxTextFileBytes) {
    return Invalid(file.name(), " is larger than the limit of ", kMaxTextFileBytes >> 20, " MiB");
  }
  std::string bytes(size, '\0');
  RETURN_IF_ERROR(file.ReadAt(0, std::as_writable_bytes(std::span(bytes))));
  return bytes;
}

absl::Status Parse(std::string_view bytes, SentencePieceProcessor& processor) {
  if (!processor.LoadFromSerializedProto(bytes).ok()) {
    return Invalid("not a SentencePiece model, or a damaged one; for a tiktoken file of this ",
                   "name, as Llama 3 has, give the model's tokenizer.json");
  }
  // The library accepts a file that is truncated between two fields.
  if (!processor.model_proto().has_normalizer_spec()) return Invalid("the file is cut short");
  if (!processor.model_proto().denormalizer_spec().precompiled_charsmap().empty()) {
    return Unsupported("a SentencePiece model with denormalization rules is not supported");
  }
  if (static_cast<size_t>(processor.GetPieceSize()) > kMaxVocabSize) {
    return Invalid("it has more than the limit of ", kMaxVocabSize, " pieces");
  }
  for (int id = 0; id < processor.GetPieceSize(); ++id) {
    if (FindInvalidUtf8(processor.IdToPiece(id)) != std::string::npos) {
      return Invalid("piece ", id, " is not UTF-8");
    }
  }
  return absl::OkStatus();
}

}  // namespace

struct SentencePiece::State {
  SideFiles side;
  SentencePieceProcessor processor;
  // For the text after an added token, if that gets no leading space.
  std::optional<SentencePieceProcessor> unprefixed;
};

SentencePiece::SentencePiece(std::unique_ptr<State> state) : state_(std::move(state)) {}

SentencePiece::~SentencePiece() = default;

absl::StatusOr<std::unique_ptr<SentencePiece>> SentencePiece::Load(
    const std::filesystem::path& file) {
  auto state = std::make_unique<State>();
  ASSIGN_OR_RETURN(state->side, SideFiles::Read(file.parent_path()));
  ASSIGN_OR_RETURN(const std::string bytes, ReadBytes(file));
  RETURN_IF_ERROR(Annotate(Parse(bytes, state->processor), file.string()));
  if (!state->side.Flag("add_prefix_space", true)) {
    state->processor.mutable_normalizer_spec()->set_add_dummy_prefix(false);
  } else if (!state->side.Flag("legacy",
                               !state->side.TokenizerClass().starts_with("LlamaTokenizer"))) {
    SentencePieceProcessor& unprefixed = state->unprefixed.emplace();
    RETURN_IF_ERROR(Annotate(Parse(bytes, unprefixed), file.string()));
    unprefixed.mutable_normalizer_spec()->set_add_dummy_prefix(false);
  }
  return std::unique_ptr<SentencePiece>(new SentencePiece(std::move(state)));
}

absl::StatusOr<TokenizerFile> SentencePiece::Describe() const {
  const SentencePieceProcessor& processor = state_->processor;
  BareTokenizer bare{.add_bos = true};
  for (int id = 0; id < processor.GetPieceSize(); ++id) {
    const std::string& piece = processor.IdToPiece(id);
    bare.tables.tokens.Add(piece);
    bare.tables.ids.push_back(id);
    if (processor.IsControl(id)) bare.special.push_back(piece);
  }
  for (const auto& [name, id] : {std::pair{"bos_token", processor.bos_id()},
                                 {"eos_token", processor.eos_id()},
                                 {"unk_token", processor.unk_id()},
                                 {"pad_token", processor.pad_id()}}) {
    if (id >= 0) bare.named[name] = processor.IdToPiece(id);
  }
  return state_->side.Complete(std::move(bare));
}

Decoder SentencePiece::MakeDecoder() const {
  const sentencepiece::ModelProto& model = state_->processor.model_proto();
  Decoder::Pieces pieces{.byte_fallback = model.trainer_spec().byte_fallback()};
  if (model.normalizer_spec().add_dummy_prefix()) pieces.leading_spaces = 1;
  if (model.normalizer_spec().remove_extra_whitespaces()) {
    pieces.leading_spaces = std::numeric_limits<size_t>::max();
  }
  return {.sentence_piece = pieces};
}

absl::Status SentencePiece::Encode(Fragment fragment, std::vector<TokenId>& ids) const {
  const SentencePieceProcessor& processor =
      fragment.head == 0 && state_->unprefixed ? *state_->unprefixed : state_->processor;
  std::vector<int> pieces;
  if (const auto status = processor.Encode(fragment.text, &pieces); !status.ok()) {
    return Invalid("SentencePiece cannot encode the text: ", status.message());
  }
  ids.insert(ids.end(), pieces.begin(), pieces.end());
  return absl::OkStatus();
}

}  // namespace chorus::tokenization
