#include "models/torch/pickle.h"

#include <algorithm>
#include <array>
#include <bit>

#include "util/status.h"

namespace chorus {
namespace {

using Kind = PyValue::Kind;

// A torch_dist index has some 20 values for each chunk, so this allows 3 million chunks.
constexpr size_t kMaxValues = size_t{1} << 26;
constexpr size_t kMaxStack = size_t{1} << 22;
constexpr std::string_view kTruncated = "it is truncated";

enum Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kPop = '0',
  kPopMark = '1',
  kBinBytes = 'B',
  kShortBinBytes = 'C',
  kBinFloat = 'G',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinPersId = 'Q',
  kReduce = 'R',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kGlobal = 'c',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kNewObj = 0x81,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8a,
  kLong4 = 0x8b,
  kShortBinUnicode = 0x8c,
  kBinUnicode8 = 0x8d,
  kBinBytes8 = 0x8e,
  kEmptySet = 0x8f,
  kAddItems = 0x90,
  kFrozenSet = 0x91,
  kNewObjEx = 0x92,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
  kByteArray8 = 0x96,
};

// After a fault, every helper returns something harmless, and the loop ends.
class Unpickler {
 public:
  Unpickler(std::string_view bytes, std::deque<PyValue>& values)
      : size_(bytes.size()), rest_(bytes), values_(values) {}

  absl::StatusOr<const PyValue*> Run() {
    if (!rest_.starts_with(static_cast<char>(kProto))) return Invalid("it is not a pickle");
    while (fault_.empty()) {
      const auto opcode = static_cast<Opcode>(Number(1));
      if (opcode == kStop) {
        if (const PyValue* root = Pop(); fault_.empty()) return root;
      }
      Step(opcode);
      if (values_.size() > kMaxValues || memo_.size() > kMaxValues) Fail("it has over 2^26 values");
      if (stack_.size() + marks_.size() > kMaxStack) Fail("it nests over 2^22 values");
    }
    return absl::Status(
        fault_ == kTruncated ? absl::StatusCode::kOutOfRange : absl::StatusCode::kInvalidArgument,
        absl::StrCat("its pickle is unreadable at byte ", bytes_read(), ": ", fault_));
  }

  int64_t bytes_read() const { return static_cast<int64_t>(size_ - rest_.size()); }

 private:
  void Step(Opcode opcode) {
    // clang-format off
    switch (opcode) {
      case kProto: Take(1); break;
      case kFrame: Take(8); break;
      case kMark: marks_.push_back(stack_.size()); break;
      case kPop: Pop(); break;
      case kPopMark: PopItems(SinceMark()); break;

      case kNone: Push({}); break;
      case kNewTrue: Push({.kind = Kind::kBool, .integer = 1}); break;
      case kNewFalse: Push({.kind = Kind::kBool}); break;
      case kBinInt1: PushByte(Number(1)); break;
      case kBinInt2: Push({.kind = Kind::kInt, .integer = static_cast<int64_t>(Number(2))}); break;
      case kBinInt: PushSigned(Take(4)); break;
      case kLong1: PushSigned(Take(Number(1))); break;
      case kLong4: PushSigned(Take(Number(4))); break;
      case kBinFloat: PushFloat(); break;
      case kShortBinUnicode: PushString(Kind::kText, 1); break;
      case kBinUnicode: PushString(Kind::kText, 4); break;
      case kBinUnicode8: PushString(Kind::kText, 8); break;
      case kShortBinBytes: PushString(Kind::kBytes, 1); break;
      case kBinBytes: PushString(Kind::kBytes, 4); break;
      case kBinBytes8: case kByteArray8: PushString(Kind::kBytes, 8); break;

      case kEmptyTuple: case kEmptyList: case kEmptySet: PushList(0); break;
      case kTuple1: case kTuple2: case kTuple3: PushList(opcode - kTuple1 + 1); break;
      case kTuple: case kFrozenSet: PushList(SinceMark()); break;
      case kEmptyDict: Push({.kind = Kind::kDict}); break;
      case kAppend: Extend(Kind::kList, 1); break;
      case kAppends: case kAddItems: Extend(Kind::kList, SinceMark()); break;
      case kSetItem: Extend(Kind::kDict, 2); break;
      case kSetItems: Extend(Kind::kDict, SinceMark()); break;

      case kGlobal: Line(); Push({.kind = Kind::kGlobal, .text = Line()}); break;
      case kStackGlobal: PushStackGlobal(); break;
      case kReduce: case kNewObj: PushObject(); break;
      case kNewObjEx: Pop(); PushObject(); break;
      case kBuild: Build(); break;
      case kBinPersId: Push({.kind = Kind::kReference, .arguments = Pop()}); break;

      case kMemoize: Remember(memo_.size()); break;
      case kBinPut: Remember(Number(1)); break;
      case kLongBinPut: Remember(Number(4)); break;
      case kBinGet: Recall(Number(1)); break;
      case kLongBinGet: Recall(Number(4)); break;
      default: Fail(absl::StrCat("opcode ", int{opcode}, " is not one that checkpoints use"));
    }
    // clang-format on
  }

  void Fail(std::string_view why) {
    if (fault_.empty()) fault_ = why;
  }

  std::string_view Take(uint64_t count) {
    if (count > rest_.size()) {
      Fail(kTruncated);
      return {};
    }
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::string_view Line() {
    const std::string_view line = Take(rest_.find('\n'));
    Take(1);
    return line;
  }

  static uint64_t LittleEndian(std::string_view bytes, uint64_t fill = 0) {
    for (size_t i = bytes.size(); i-- > 0;) fill = fill << 8 | static_cast<uint8_t>(bytes[i]);
    return fill;
  }

  uint64_t Number(int bytes) { return LittleEndian(Take(bytes)); }

  void Push(PyValue value) { stack_.push_back(&values_.emplace_back(std::move(value))); }

  // Small numbers are most of an index, so they are shared.
  void PushByte(uint64_t number) {
    PyValue*& value = bytes_[number];
    if (value == nullptr) {
      value = &values_.emplace_back(
          PyValue{.kind = Kind::kInt, .integer = static_cast<int64_t>(number)});
    }
    stack_.push_back(value);
  }

  void PushSigned(std::string_view bytes) {
    // Only the states of random generators are wider.
    if (bytes.size() > sizeof(int64_t)) return Push({.kind = Kind::kBytes, .text = bytes});
    const bool negative = !bytes.empty() && static_cast<int8_t>(bytes.back()) < 0;
    const uint64_t bits = LittleEndian(bytes, negative ? UINT64_MAX : 0);
    Push({.kind = Kind::kInt, .integer = static_cast<int64_t>(bits)});
  }

  void PushFloat() {
    Push({.kind = Kind::kFloat, .real = std::bit_cast<double>(__builtin_bswap64(Number(8)))});
  }

  void PushString(Kind kind, int length_bytes) {
    Push({.kind = kind, .text = Take(Number(length_bytes))});
  }

  void PushList(size_t count) { Push({.kind = Kind::kList, .items = PopItems(count)}); }

  void PushStackGlobal() {
    const std::string_view name = Pop()->Text();
    Pop();
    Push({.kind = Kind::kGlobal, .text = name});
  }

  void PushObject() {
    const PyValue* arguments = Pop();
    const std::string_view name = Pop()->text;
    Push({.kind = Kind::kObject, .text = name, .arguments = arguments});
  }

  void Build() {
    const PyValue* state = Pop();
    if (Top()->kind != Kind::kObject) return Fail("it sets the state of what is no object");
    Top()->state = state;
  }

  void Extend(Kind container, size_t count) {
    const std::vector<const PyValue*> items = PopItems(count);
    PyValue& target = *Top();
    if (target.kind != container && target.kind != Kind::kObject) {
      return Fail("it adds items to what cannot hold them");
    }
    if (container == Kind::kDict && count % 2 != 0) return Fail("a key has no value");
    target.items.insert(target.items.end(), items.begin(), items.end());
  }

  void Remember(size_t index) {
    // Python numbers the memo in order, so no file can ask for a huge one.
    if (index > memo_.size()) return Fail("its memo skips a number");
    memo_.resize(std::max(memo_.size(), index + 1));
    memo_[index] = Top();
  }

  void Recall(size_t index) {
    if (index >= memo_.size()) return Fail("it refers to a value that it never defined");
    stack_.push_back(memo_[index]);
  }

  size_t Available() const { return stack_.size() - (marks_.empty() ? 0 : marks_.back()); }

  size_t SinceMark() {
    const size_t count = Available();
    if (marks_.empty()) {
      Fail("a mark is missing");
    } else {
      marks_.pop_back();
    }
    return count;
  }

  PyValue* Top() {
    if (Available() > 0) return stack_.back();
    Fail("a value is missing");
    return &spare_;
  }

  PyValue* Pop() {
    PyValue* top = Top();
    if (Available() > 0) stack_.pop_back();
    return top;
  }

  std::vector<const PyValue*> PopItems(size_t count) {
    std::vector<const PyValue*> items(count);
    while (count > 0) items[--count] = Pop();
    return items;
  }

  size_t size_;
  std::string_view rest_;
  std::deque<PyValue>& values_;
  std::vector<PyValue*> stack_;
  std::vector<size_t> marks_;
  std::vector<PyValue*> memo_;
  std::array<PyValue*, 256> bytes_{};
  PyValue spare_;
  std::string fault_;
};

const PyValue* FindEntry(const PyValue& dict, std::string_view key) {
  if (dict.kind != Kind::kDict && dict.kind != Kind::kObject) return nullptr;
  for (size_t i = 0; i + 1 < dict.items.size(); i += 2) {
    if (dict[i].Text() == key) return &dict[i + 1];
  }
  return nullptr;
}

}  // namespace

const PyValue& PyValue::None() {
  static const PyValue none;
  return none;
}

const PyValue& PyValue::operator[](size_t index) const {
  return index < items.size() ? *items[index] : None();
}

const PyValue& PyValue::Get(std::string_view key) const {
  const PyValue* value = FindEntry(*this, key);
  if (value == nullptr && state != nullptr) value = FindEntry(*state, key);
  return value != nullptr ? *value : None();
}

std::optional<int64_t> PyValue::Count() const {
  if (kind != Kind::kInt || integer < 0 || integer > int64_t{1} << 60) return std::nullopt;
  return integer;
}

std::optional<std::vector<int64_t>> PyValue::Counts() const {
  const PyValue& list = kind == Kind::kObject && text == "Size" ? (*arguments)[0] : *this;
  if (list.kind != Kind::kList || list.items.size() > 8) return std::nullopt;
  std::vector<int64_t> counts;
  for (const PyValue* item : list.items) {
    const std::optional<int64_t> count = item->Count();
    if (!count) return std::nullopt;
    counts.push_back(*count);
  }
  return counts;
}

absl::StatusOr<std::unique_ptr<Pickle>> Pickle::Parse(std::string bytes) {
  auto pickle = std::make_unique<Pickle>();
  pickle->bytes_ = std::move(bytes);
  Unpickler unpickler(pickle->bytes_, pickle->values_);
  ASSIGN_OR_RETURN(pickle->root_, unpickler.Run());
  pickle->size_ = unpickler.bytes_read();
  return pickle;
}

}  // namespace chorus
