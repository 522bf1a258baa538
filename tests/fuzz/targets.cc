#include "tests/fuzz/targets.h"

#include <array>
#include <cstdlib>
#include <fstream>
#include <iostream>

#include "absl/strings/str_split.h"
#include "batch/journal/reader.h"
#include "data/input/input_row.h"
#include "data/input/text/text_rows.h"
#include "data/tables/column_shapes.h"
#include "models/checkpoint/safetensors.h"
#include "models/torch/pickle.h"
#include "models/torch/zip.h"
#include "tasks/generate/saved_tokens.h"
#include "tasks/openai_request.h"
#include "tasks/prompts/chat_messages.h"
#include "tasks/prompts/chat_renderer.h"
#include "tasks/sampling_settings.h"
#include "tests/fuzz/request_targets.h"
#include "text/chat/jinja/template.h"
#include "text/reply/regions.h"
#include "text/schema/json_schema.h"
#include "text/tokenizer/tokenizer.h"
#include "util/json_text.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus::fuzz {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

const fs::path kTests = CHORUS_TESTS_FOLDER;
constexpr std::string_view kRecordBreak = "\xFE\xFE\xFE\xFE";

struct Scratch {
  Scratch() {
    std::string pattern = fs::temp_directory_path() / "chorus-fuzz-XXXXXX";
    folder = mkdtemp(pattern.data());
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    fs::remove_all(folder, ignored);
  }
  fs::path folder;
};

fs::path WriteFile(const char* name, std::string_view bytes) {
  static const Scratch kScratch;
  fs::remove(kScratch.folder / name);  // as some file systems sync a file that is truncated
  std::ofstream(kScratch.folder / name, std::ios::binary) << bytes;
  return kScratch.folder / name;
}

std::string ReadFile(const fs::path& path) {
  const File file = *File::OpenToRead(path);
  return *ReadBytes(file, {0, static_cast<int64_t>(*file.Size())});
}

void UseRow(const InputRow& row) {
  // What takes JSON apart as text must agree with the parser.
  Json rebuilt = Json::object();
  for (const JsonMember& member : SplitJsonObject(row.text)) {
    const absl::StatusOr<Json> value = ParseJson(member.value);
    Require(value.ok(), "a member is JSON");
    rebuilt[member.key] = *value;
    Shape().Widen(member.value);
  }
  Require(rebuilt == *ParseJson(row.text), "the members make the object");
  Require(DumpJson(*FromCbor(ToCbor(row.columns))) == DumpJson(row.columns),
          "a replica gets it whole");
  if (IsOpenAiRequest(row.columns)) ReadOpenAiBatchRow(row.columns).IgnoreError();
  for (const Json& column : row.columns) {
    if (column.is_string()) ParseChatInString(column.get<std::string>()).IgnoreError();
    if (!column.is_array()) continue;
    if (column.empty()) continue;
    static const auto kTemplate = ChatTemplate::Load(
        {}, WriteFile("chat.jinja", "{{ tools | tojson }}{{ messages | tojson }}"), {});
    static const ChatRenderer kRenderer(**kTemplate);
    absl::StatusOr<Chat> chat = ReadChat(column, ChatColumnsOf(row), /*until_role=*/"");
    if (chat.ok()) kRenderer.Render(*std::move(chat), Json(), false).IgnoreError();
  }
}

bool ReadRows(std::string_view bytes, FileFormat format) {
  Console console;

  const auto source =
      ReadText(TextStream(ByteSource::Of(*File::OpenToRead(WriteFile("rows", bytes))), "rows", ""),
               "rows", {.format = format, .wanted_columns = {"prompt"}}, console);
  if (!source.ok()) return false;
  for (int64_t line = 0; !(*source)->done();) {
    const auto read = (*source)->Next(std::chrono::milliseconds(0));
    if (!read.ok()) return false;
    Require(read->has_value() || (*source)->done(), "a file never waits");
    if (!read->has_value() || (*read)->kind == RowKind::kPlain) continue;
    Require((*read)->number >= std::exchange(line, (*read)->number), "lines count up");
    InputRow row{{.kind = (*read)->kind}, std::string(StripSpace((*read)->text))};
    if (!row.Parse().ok()) continue;
    Require(row.text.find_first_of("\r\n") == std::string::npos, "a row is one line");
    UseRow(row);
  }
  return true;
}

Seeds JsonSeeds() {
  return {
      "plain\r\n{\"prompt\": \"caf\xE9\", \"n\": [1, -2e3, NaN, {\"\\u00e9\": null}]}\n",
      (R"([{"messages": [{"from": "human", "value": [{"type": "text", "text": "a\"]"}]}]},)"
       "\n \"b\", 7]"),
      (R"({"tools": [{"name": "f"}], "c": [{"from": "function_call", "value": "{\"name\": \"f\"}"}, )"
       R"({"role": "tool", "content": [1]}, {"role": "developer", "content": ["a"]}]})"),
      "{\n \"sampling\": \"{\\\"n\\\": 2}\"\n}\n{\n}",
      (R"({"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": {"n": 2, )"
       R"("messages": [{"role": "developer"}], "logprobs": true, "top_logprobs": 2, "stop": "x"}})"),
      R"({"custom_id": "a", "method": "POST", "url": "/v1/completions", "body": {"prompt": [[1]]}})",
      "\xFF\xFE{\0}\0\n\0"s,
      // gzip and zstd, each with one stored block.
      "\x1F\x8B\x08\0\0\0\0\0\0\x03\x01\x01\0\xFE\xFF"
      "a\x43\xBE\xB7\xE8\x01\0\0\0"s,
      "\x28\xB5\x2F\xFD\x20\x03\x19\0\0{}\n"s};
}

Seeds CsvSeeds() {
  return {"Title\n\nid; Prompt ;\r\n1;\"a\"\"\nb\";\r\n2;caf\xE9\r\n",
          "sep=|\nmessages|a|a\n\"[{\"\"role\"\": \"\"user\"\"}]\"|\"x|\n", "prompt\na, b\n\"c\" d",
          "a\tb\n1\t2\t3\n"};
}

bool RunTokenizer(std::string_view bytes) {
  const std::pair<std::string_view, std::string_view> parts =
      absl::StrSplit(bytes, absl::MaxSplits('\n', 1));
  const auto tokenizer = Tokenizer::Load(WriteFile("tokenizer.json", parts.first));
  if (!tokenizer.ok()) return false;
  const auto ids = (*tokenizer)->Encode(RepairUtf8(parts.second), /*add_special_tokens=*/true);
  if (!ids.ok()) return false;
  Require(FindInvalidUtf8((*tokenizer)->Decode(*ids, false)) == std::string::npos, "text is UTF-8");
  return true;
}

// A tokenizer.json on the first line, and then a text.
Seeds TokenizerSeeds() {
  const std::string rest =
      R"("added_tokens": [{"id": 0, "content": "<s>", "special": true, "normalized": false, )"
      R"("single_word": false, "lstrip": true, "rstrip": false}], "model": {"type": "BPE", )"
      R"("byte_fallback": true, "merges": ["a b", "▁ ab"], "vocab": {"<s>": 0, "a": 1, "b": 2, )"
      R"("ab": 3, "▁": 4, "▁ab": 5, "Ġ": 6, "<0xC3>": 7, "<0xA9>": 8}}})"
      "\n<s>ab abé  12 b's";
  return {
      R"({"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFKC"}, {"type": "Replace", )"
      R"("pattern": {"String": " "}, "content": "▁"}, {"type": "Prepend", "prepend": "▁"}]}, )"
      R"("decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}]}, )" +
          rest,
      R"({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Split", "invert": false, )"
      R"x("pattern": {"Regex": "(?i:'s)|\\p{L}+|[^\\s\\d]{1,3}|\\s+(?!\\S)"}, )x"
      R"("behavior": "Isolated"}, )"
      R"({"type": "Digits", "individual_digits": true}, {"type": "ByteLevel", "use_regex": false, )"
      R"("add_prefix_space": false}]}, "decoder": {"type": "ByteLevel"}, )" +
          rest,
      R"({"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"}, )" +
          rest};
}

bool RunTemplate(std::string_view source) {
  static const Json kMessages = *ParseJson(
      R"([{"role": "user", "content": " é a,b "}, {"role": "tool", "n": [1, 2.5, null]}])");
  const auto compiled = jinja::Template::Compile("template", source, {.tm_mday = 1});
  if (!compiled.ok()) return false;
  const auto variable = [](std::string_view name) { return name == "m" ? &kMessages : nullptr; };
  const absl::StatusOr<std::string> text = compiled->Render(variable);
  Require(!text.ok() || FindInvalidUtf8(*text) == std::string::npos, "a prompt is UTF-8");
  return text.ok();
}

Seeds TemplateSeeds() {
  return {
      "{%- for x in m[::-1] if x.role != 'a' -%}{{ loop.index ~ x|tojson(indent=2) }}{% endfor %}",
      ("{% set n = namespace(a=1) %}{% macro f(a, b=2) %}{{ a * b // 3 % 5 ** 2 }}{% endmacro %}"
       "{% set n.a = f(7) %}{{ n.a|int + 1 if n is defined else none }}{# note #}"),
      "{{ m[0].content.strip().split(',')|map('upper')|join('-')|replace('A', 'b')|indent(2) }}",
      "{{ '%s %05.1f'|format('a', 1.5) }}{{ '{:>8,d}'.format(1234) }}{{ strftime_now('%d %b') }}",
      ("{% if m|selectattr('n')|list|length > 0 and 'a' not in {'b': (1, 2)} %}{{ m[1].n }}{% "
       "endif "
       "%}")};
}

bool RunSchema(std::string_view bytes) {
  const std::pair<std::string_view, std::string_view> parts =
      absl::StrSplit(bytes, absl::MaxSplits('\n', 1));
  const absl::StatusOr<Json> source = ParseJson(parts.first, INT64_MAX, LongIntegers::kKept);
  if (!source.ok()) return false;
  const auto schema = JsonSchema::Compile(*source);
  if (!schema.ok()) return false;
  Require(ParseJson(DumpJson((*schema)->for_grammar())).ok(), "a mask's schema is JSON");
  return (*schema)->Read(parts.second).ok();
}

// A schema on the first line, and then a value.
Seeds SchemaSeeds() {
  return {
      (R"x({"pattern": "^(?:[^\\s\\u0041-c]{1,3}|\\p{L}+?|(a)\\1)(?=.)\\x2e$|é", "maxLength": 9})x"
       "\n\"ab.\""),
      (R"({"$id": "a/b", "$defs": {"n": {"$anchor": "n", "multipleOf": 0.5, "minimum": -2, )"
       R"("maximum": 1e1}}, "prefixItems": [{"$ref": "b#n"}, {"$ref": "#/$defs/n"}], )"
       R"("contains": {"format": "date"}, "uniqueItems": true, "unevaluatedItems": {"$ref": "#"}})"
       "\n[1, 2.5, \"2020-01-01\"]"),
      (R"({"oneOf": [{"required": ["a"]}, {"properties": {"b": {"enum": [1, [{}]]}}, "minProperties": 2}], )"
       R"("if": {"not": {"type": ["null"]}}, "then": {"patternProperties": {"^b": true}}, )"
       R"("propertyNames": {"minLength": 1}, "dependencies": {"a": ["c"]}})"
       "\n{\"b\": 1, \"c\": null}")};
}

bool RunSafetensors(std::string_view bytes) {
  const auto file = OpenSafetensors(WriteFile("model.safetensors", bytes).parent_path());
  if (!file.ok()) return false;
  for (const std::string& name : (*file)->Names()) {
    const absl::StatusOr<StoredTensor> tensor = (*file)->Describe(name);
    if (!tensor.ok() || tensor->shape.size() != 2 || std::ranges::count(tensor->shape, 0) > 0)
      continue;
    std::vector<std::byte> values(tensor->shape[0] * tensor->shape[1] * SizeOf(tensor->dtype));
    Require((*file)->Read(name, {0, tensor->shape[0]}, {0, tensor->shape[1]}, values).ok(),
            "a tensor that is described can be read");
  }
  return true;
}

Seeds SafetensorsSeeds() {
  std::string header =
      R"({"__metadata__": {"a": "b"}, "w": {"dtype": "BF16", "shape": [2, 2], "data_offsets": [0, 8]},)"
      R"( "s": {"dtype": "F32", "shape": [1], "data_offsets": [8, 12]}})";
  header.resize(256, ' ');
  return {"\0\x01\0\0\0\0\0\0"s + header + std::string(12, 'x')};
}

bool RunPickle(std::string_view bytes) {
  const auto pickle = Pickle::Parse(std::string(bytes));
  if (!pickle.ok()) return false;
  const PyValue& root = (*pickle)->root();
  Require(root.Get("a").Counts().value_or(std::vector<int64_t>()).size() <= 8, "at most 8 counts");
  return true;
}

std::string TorchArchive() {
  return ReadFile(kTests / "samples/megatron/llama_tp2_pp2/megatron/latest_train_state.pt");
}

Seeds PickleSeeds() {
  const File file = *File::OpenToRead(WriteFile("seed.zip", TorchArchive()));
  const ZipArchive zip = *ZipArchive::Open(file, {0, static_cast<int64_t>(*file.Size())});
  return {*zip.Read("data.pkl", kMaxPickleBytes),
          ReadFile(kTests / "samples/megatron/llama_tp2_pp2/megatron/iter_0000000/.metadata"),
          "\x80\x04}\x94\x8c\x01"
          "a]\x94(K\x01M,\x01"
          "es."};
}

bool RunZip(std::string_view bytes) {
  const File file = *File::OpenToRead(WriteFile("archive.zip", bytes));
  const auto zip = ZipArchive::Open(file, {0, std::ssize(bytes)});
  if (!zip.ok()) return false;
  const absl::StatusOr<Range> storage = zip->Locate("data/0");
  Require(!storage.ok() || (storage->begin >= 0 && storage->end <= std::ssize(bytes)),
          "a member is inside its archive");
  const absl::StatusOr<std::string> pickle = zip->Read("data.pkl", kMaxPickleBytes);
  return pickle.ok() && RunPickle(*pickle);
}

// No mutation would get past the checksums, so bytes without the first line are framed here.
bool RunJournal(std::string_view bytes) {
  std::string framed(journal::kFirstLine);
  for (const std::string_view record : absl::StrSplit(bytes, kRecordBreak))
    journal::AppendFrame(record, framed);
  const auto reader =
      journal::Reader::Open(WriteFile("journal", bytes.starts_with("chorus") ? bytes : framed));
  if (!reader.ok()) return false;
  for (const auto& [place, row] : reader->contents().partial) UnpackGeneration(row.bytes);
  int64_t last = -1;
  int64_t rows = 0;
  const absl::Status status = reader->VisitRows([&](const journal::FinishedRow& row) {
    Require(row.key.place > std::exchange(last, row.key.place), "rows come in order, once");
    ++rows;
    return absl::OkStatus();
  });
  Require(status.ok() && rows == reader->contents().totals.rows, "every counted row comes");
  return true;
}

Seeds JournalSeeds() {
  const fs::path path = kTests / "fixtures/journal_v1/out.jsonl.journal";
  const File file = *File::OpenToRead(path);
  journal::FrameReader frames(file);
  frames.Seek({journal::kFirstLine.size(), *file.Size()});
  std::string records;
  while (const std::optional<journal::Frame> frame = *frames.Next())
    absl::StrAppend(&records, frame->payload, kRecordBreak);
  return {ReadFile(path), records};
}

// A response template, a line break, and a reply.
bool RunReply(std::string_view bytes) {
  const std::pair<std::string_view, std::string_view> parts =
      absl::StrSplit(bytes, absl::MaxSplits('\n', 1));
  const auto format = reply::ResponseTemplate::Create(ParseJson(parts.first).value_or(Json()));
  if (!format.ok()) return false;
  const std::string text = RepairUtf8(parts.second);
  size_t end = 0;
  for (const reply::Region& region :
       FindRegions(*format, text, reply::MarkersInValues::kSkipped).list) {
    Require(region.begin == std::exchange(end, region.end), "each region follows the last");
  }
  Require(end == text.size(), "the regions cover the reply");
  return ParseMessage(*format, text, nullptr).ok();
}

Seeds ReplySeeds() {
  const auto seed = [](std::string_view field, std::string_view reply) {
    return absl::StrCat(R"({"start_anchor":"A","fields":{"b":{"close_pattern":"$"},"a":{)", field,
                        "}}}\n", reply);
  };
  return {
      seed(R"("open":"<","close":">","content":"json","repeats":true,)"
           R"("content_args":{"unquoted_keys":true,"string_delims":[["'","'"]]})",
           R"(Some text <{a: 'é', "b": [1.5, {c: null}]}> and <["\u00e9"]> more)"),
      seed(R"("open":["<","<<"],"content":"python-call-list","transform_each":true,)"
           R"("transform":["{name}"])",
           R"(<[f(a='it\'s', b=[1, -2e3, {"c": None}]), g.h(), i(j=True, k="\ud83d\ude00")])"),
      seed(
          R"j("open_pattern":"\\s*(?P<n>\\w+)!(?=.*?;)","content":"xml-inline","transform":"{n}",)j"
          R"j("content_args":{"tag_pattern":"(?P<key>\\w)=(?P<value>.*?);",)j"
          R"("value_parser":{"name":"kv-lines"}})",
          " call!a=b: 1\nc: 2; d=e: 3;")};
}

constexpr auto kTargets = std::to_array<Target>({
    {"json", [](std::string_view bytes) { return ReadRows(bytes, FileFormat::kJson); }, JsonSeeds},
    {"csv", [](std::string_view bytes) { return ReadRows(bytes, FileFormat::kCsv); }, CsvSeeds},
    {"http", RunHttpRequest, HttpRequestSeeds},
    {"openai", RunOpenAiBody, OpenAiBodySeeds},
    {"tokenizer", RunTokenizer, TokenizerSeeds},
    {"template", RunTemplate, TemplateSeeds},
    {"reply", RunReply, ReplySeeds},
    {"schema", RunSchema, SchemaSeeds},
    {"safetensors", RunSafetensors, SafetensorsSeeds},
    {"pickle", RunPickle, PickleSeeds},
    {"zip", RunZip, [] { return Seeds{TorchArchive()}; }},
    {"journal", RunJournal, JournalSeeds},
});

}  // namespace

void Require(bool promise, std::string_view what) {
  if (promise) return;
  std::cerr << "broken promise: " << what << "\n";
  std::abort();
}

std::span<const Target> Targets() { return kTargets; }

}  // namespace chorus::fuzz
