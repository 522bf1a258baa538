#include "models/torch/torch_archive.h"

#include <algorithm>
#include <array>

#include "absl/strings/match.h"
#include "util/status.h"

namespace chorus {
namespace {

struct TorchType {
  std::string_view dtype;
  std::string_view storage;  // the newer types have only untyped storages
  std::string_view name;     // in safetensors
  int64_t bytes;
};

constexpr std::array kTorchTypes = {
    TorchType{"bfloat16", "BFloat16Storage", "BF16", 2},
    TorchType{"float16", "HalfStorage", "F16", 2},
    TorchType{"float32", "FloatStorage", "F32", 4},
    TorchType{"float64", "DoubleStorage", "F64", 8},
    TorchType{"float8_e4m3fn", "", "F8_E4M3", 1},
    TorchType{"float8_e5m2", "", "F8_E5M2", 1},
    TorchType{"float8_e8m0fnu", "", "F8_E8M0", 1},
    TorchType{"bool", "BoolStorage", "BOOL", 1},
    TorchType{"uint8", "ByteStorage", "U8", 1},
    TorchType{"uint8", "UntypedStorage", "U8", 1},
    TorchType{"int8", "CharStorage", "I8", 1},
    TorchType{"int16", "ShortStorage", "I16", 2},
    TorchType{"int32", "IntStorage", "I32", 4},
    TorchType{"int64", "LongStorage", "I64", 8},
};

absl::StatusOr<TorchType> FindTorchType(std::string_view name) {
  for (const TorchType& type : kTorchTypes) {
    if (!name.empty() && (name == type.dtype || name == type.storage)) return type;
  }
  return Unsupported("its type is ", name, ", which chorus does not read");
}

// Nothing says how long a pickle is, so this reads ever more until it is whole. Advances `offset`.
absl::StatusOr<std::unique_ptr<Pickle>> ReadNextPickle(const File& file, int64_t file_size,
                                                       int64_t& offset) {
  for (int64_t size = 1 << 10;; size *= 32) {
    const Range bytes = {offset, std::min(offset + size, file_size)};
    ASSIGN_OR_RETURN(std::string content, ReadBytes(file, bytes));
    absl::StatusOr<std::unique_ptr<Pickle>> pickle = Pickle::Parse(std::move(content));
    if (pickle.ok()) offset += (*pickle)->size();
    if (!absl::IsOutOfRange(pickle.status()) || bytes.end == file_size || size >= kMaxPickleBytes) {
      return pickle;
    }
  }
}

bool IsCall(const PyValue& value, std::string_view name) {
  return value.kind == PyValue::Kind::kObject && value.text == name;
}

bool Fits(const TensorView& view, int64_t first, int64_t stored_values) {
  if (std::ranges::count(view.sizes, 0) > 0) return first <= stored_values;
  int64_t last = first;
  for (size_t axis = 0; axis < view.sizes.size(); ++axis) {
    int64_t step = 0;
    if (__builtin_mul_overflow(view.sizes[axis] - 1, view.strides[axis], &step) ||
        __builtin_add_overflow(last, step, &last)) {
      return false;
    }
  }
  return last < stored_values;
}

}  // namespace

absl::StatusOr<DType> ParseTorchDType(std::string_view name) {
  const std::string_view known = FindTorchType(name).value_or(TorchType{}).name;
  if (known == "BF16" || name == "BF16") return DType::kBF16;
  if (known == "F16" || name == "F16") return DType::kF16;
  if (known == "F32" || name == "F32") return DType::kF32;
  return Unsupported("its type is ", name, "; only bf16, fp16 and fp32 weights are supported");
}

absl::StatusOr<TorchArchive> TorchArchive::Open(const File& file, Range bytes) {
  ASSIGN_OR_RETURN(ZipArchive zip, ZipArchive::Open(file, bytes));
  if (zip.Has("byteorder")) {
    ASSIGN_OR_RETURN(const std::string order, zip.Read("byteorder", /*max_bytes=*/16));
    if (order != "little") return Unsupported("its values are not little-endian");
  }
  ASSIGN_OR_RETURN(std::string pickled, zip.Read("data.pkl", kMaxPickleBytes));
  TorchArchive archive;
  ASSIGN_OR_RETURN(archive.pickle_, Pickle::Parse(std::move(pickled)));
  archive.zip_ = std::move(zip);
  return archive;
}

absl::StatusOr<TorchArchive> TorchArchive::Open(const File& file) {
  // The older format's first pickle holds this number.
  constexpr std::string_view kMagic = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
  ASSIGN_OR_RETURN(const uint64_t size, file.Size());
  const Range all = {0, static_cast<int64_t>(size)};
  ASSIGN_OR_RETURN(const std::string start, ReadBytes(file, {0, std::min<int64_t>(all.end, 32)}));
  if (start.starts_with("version https://git-lfs")) {
    return Invalid("it is a Git LFS pointer, not the weights; run git lfs pull");
  }
  return absl::StrContains(start, kMagic) ? OpenUnzipped(file, all.end) : Open(file, all);
}

// Five pickles: the magic number, a version, the writer's machine, the object, and the keys of its
// storages. Each storage follows, after a count of its values.
absl::StatusOr<TorchArchive> TorchArchive::OpenUnzipped(const File& file, int64_t size) {
  std::array<std::unique_ptr<Pickle>, 5> pickles;
  int64_t offset = 0;
  for (std::unique_ptr<Pickle>& pickle : pickles) {
    ASSIGN_OR_RETURN(pickle, ReadNextPickle(file, size, offset));
  }
  if (pickles[2]->root().Get("little_endian").integer == 0) {
    return Unsupported("its values are not little-endian");
  }
  TorchArchive archive;
  archive.pickle_ = std::move(pickles[3]);
  std::map<std::string_view, std::string_view> types;
  for (const PyValue& value : archive.pickle_->values()) {
    if (value.kind != PyValue::Kind::kReference) continue;
    types.try_emplace((*value.arguments)[2].Text(), (*value.arguments)[1].text);
  }
  for (const PyValue* key : pickles[4]->root().items) {
    ASSIGN_OR_RETURN(const TorchType type, FindTorchType(types[key->Text()]));
    int64_t count = -1;
    if (offset + 8 <= size) {
      RETURN_IF_ERROR(file.ReadAt(offset, std::as_writable_bytes(std::span(&count, 1))));
    }
    offset += 8;
    if (count < 0 || count > (size - offset) / type.bytes) return Invalid("it is truncated");
    archive.storages_.emplace(key->Text(), Range{0, count * type.bytes} + offset);
    offset += count * type.bytes;
  }
  return archive;
}

absl::StatusOr<Range> TorchArchive::LocateStorage(std::string_view key) const {
  if (zip_) return zip_->Locate(absl::StrCat("data/", key));
  const auto found = storages_.find(key);
  if (found == storages_.end()) return Invalid("its storage is missing");
  return found->second;
}

absl::StatusOr<TensorView> TorchArchive::View(const PyValue& tensor) const {
  ASSIGN_OR_RETURN(AnyTensorView any, ViewAny(tensor));
  ASSIGN_OR_RETURN(any.view.dtype, ParseTorchDType(any.type));
  return std::move(any.view);
}

absl::StatusOr<AnyTensorView> TorchArchive::ViewAny(const PyValue& tensor) const {
  const bool parameter =
      IsCall(tensor, "_rebuild_parameter") || IsCall(tensor, "_rebuild_parameter_with_state");
  const PyValue& call = parameter ? (*tensor.arguments)[0] : tensor;
  // Version 3 puts the dtype before the last argument.
  const bool has_dtype = IsCall(call, "_rebuild_tensor_v3");
  if (!has_dtype && !IsCall(call, "_rebuild_tensor_v2")) {
    return Unsupported("it is not a plain tensor");
  }
  const PyValue& arguments = *call.arguments;
  const std::optional<int64_t> first = arguments[1].Count();
  const auto sizes = arguments[2].Counts();
  const auto strides = arguments[3].Counts();
  if (arguments[0].kind != PyValue::Kind::kReference || !first || !sizes || !strides ||
      sizes->size() != strides->size()) {
    return Invalid("its description is damaged");
  }
  // The last argument marks a view whose values are to be negated.
  if (!arguments[has_dtype ? 7 : 6].items.empty()) return Unsupported("it is a negated view");

  const PyValue& storage = *arguments[0].arguments;  // "storage", type, key, device, count
  TensorView view{.sizes = *sizes, .strides = *strides};
  ASSIGN_OR_RETURN(const TorchType type,
                   FindTorchType(has_dtype ? arguments[6].text : storage[1].text));
  ASSIGN_OR_RETURN(const Range bytes, LocateStorage(storage[2].Text()));
  if (!Fits(view, *first, bytes.size() / type.bytes)) {
    return Invalid("it reaches past the ", bytes.size(), " bytes of its storage");
  }
  view.first_byte = bytes.begin + *first * type.bytes;
  // Fits() has bounded only the strides that are used.
  for (size_t axis = 0; axis < view.sizes.size(); ++axis) {
    if (view.sizes[axis] <= 1) view.strides[axis] = 0;
  }
  return AnyTensorView{type.name, std::move(view)};
}

}  // namespace chorus
