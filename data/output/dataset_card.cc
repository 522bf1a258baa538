#include "data/output/dataset_card.h"

#include <array>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "data/output/card_metadata.h"
#include "util/console.h"
#include "util/display.h"
#include "util/shell_words.h"

namespace chorus {
namespace {

constexpr std::string_view kDigestComment = "# The digest of the shards that chorus wrote: ";
constexpr std::string_view kSectionComment = "<!-- chorus: ";

Json CardConfigs(const DatasetPart& part) {
  const Json files = {{"split", part.split}, {"path", part.prefix() + "*"}};
  return Json::array({{{"config_name", part.subset}, {"data_files", Json::array({files})}}});
}

std::string SectionMark(std::string_view edge, const DatasetPart& part) {
  return absl::StrCat(kSectionComment, edge, " of ", part.subset, "/", part.split, " -->");
}

// A word with control characters is spelled in bash's $'...', so that the command still runs.
std::string PrintableCommand(std::string_view command) {
  return absl::StrJoin(
      SplitShellWords(command), " ", [](std::string* out, const std::string& word) {
        if (PrintableLines(word) == word) return absl::StrAppend(out, QuoteForShell(word));
        *out += "$'";
        for (const char c : word) {
          const bool plain = absl::ascii_isprint(c) && c != '\'' && c != '\\';
          *out +=
              plain ? std::string(1, c) : absl::StrFormat("\\x%02x", static_cast<unsigned char>(c));
        }
        *out += "'";
      });
}

// More backticks than `text` has in a row, so that none of it can become markup.
std::string FenceFor(std::string_view text, size_t least) {
  size_t longest = 0;
  size_t run = 0;
  for (const char c : text) {
    run = c == '`' ? run + 1 : 0;
    longest = std::max(longest, run);
  }
  return std::string(std::max(least, longest + 1), '`');
}

std::string InlineCode(const Json& value) {
  const std::string text =
      Printable(value.is_string() ? value.get<std::string>() : DumpJson(value));
  const std::string fence = FenceFor(text, 1);
  const char* space = fence.size() > 1 ? " " : "";
  return absl::StrCat(fence, space, text, space, fence);
}

std::string CodeBlock(std::string_view language, std::string_view text) {
  const std::string fence = FenceFor(text, 3);
  // Indent any line that would look like a section's start or end comment.
  const std::string lines = absl::StrReplaceAll(
      "\n" + PrintableLines(absl::StrReplaceAll(text, {{"\r\n", "\n"}})),
      {{absl::StrCat("\n", kSectionComment), absl::StrCat("\n ", kSectionComment)}});
  return absl::StrCat(fence, language, lines, "\n", fence, "\n");
}

std::string SizeCategory(int64_t rows) {
  constexpr std::array kBounds = {"1K", "10K", "100K", "1M", "10M", "100M", "1B", "10B", "100B"};
  if (rows < 1000) return "n<1K";
  size_t lower = 0;
  for (rows /= 10'000; rows > 0 && lower + 2 < kBounds.size(); rows /= 10) ++lower;
  return absl::StrCat(kBounds[lower], "<n<", kBounds[lower + 1]);
}

// " at commit `abc`", or nothing if the value is empty.
std::string Clause(std::string_view words, const Json& value) {
  return value.get_ref<const std::string&>().empty() ? "" : absl::StrCat(words, InlineCode(value));
}

bool IsOfGeneration(const Json& record) { return !record.at("settings").contains("command"); }

Json CardMetadata(const Json& record) {
  Json metadata = {{"tags", Json::array({"model-labelled", "chorus"})}};
  if (IsOfGeneration(record)) {
    metadata = {{"tags", Json::array({"synthetic", "generated", "chorus"})},
                {"task_categories", Json::array({"text-generation"})}};
  }
  metadata["size_categories"] = Json::array({SizeCategory(record.at("rows"))});
  if (const Json& source = record.at("source"); !source.value("commit", "").empty())
    metadata["source_datasets"] = Json::array({source.at("name")});
  metadata["configs"] = CardConfigs(PartOfJob(record));
  return metadata;
}

std::string DescribeJob(const Json& record) {
  const Json& source = record["source"];
  const Json& settings = record["settings"];
  const Json& layout = record["layout"];
  const Json& reasons = record["finish_reasons"];
  const DatasetPart part = PartOfJob(record);
  const bool generated = IsOfGeneration(record);
  std::string card =
      absl::StrCat("# ", generated ? "Generated responses" : "Model probabilities",
                   "\n\nEach row of the split ", InlineCode(part.split),
                   part.subset == DatasetPart().subset ? "" : " of " + InlineCode(part.subset),
                   " has the source's columns, the model's ", InlineCode(settings["output_column"]),
                   ", and how it ended in ",
                   InlineCode(settings["output_column"].get<std::string>() + "_meta"), ".\n\n");
  const auto item = [&](std::string_view name, const auto&... pieces) {
    absl::StrAppend(&card, "- **", name, ":** ", pieces..., "\n");
  };
  item("Source", InlineCode(source["name"]), Clause(" at commit ", source["commit"]),
       Clause(", subset ", source["subset"]), Clause(", split ", source["split"]));
  item("Prompts", Clause("the column ", source["column"]),
       Clause("the template ", settings["prompt_template"]));
  item("Model", InlineCode(record["model"]), Clause(" at commit ", record["model_commit"]), ", in ",
       InlineCode(settings["dtype"]));
  item("Hardware", Counted(layout["ranks"], "rank"), " on ", InlineCode(layout["device"]));
  item("Date", record["date"].get<std::string>());
  item("Rows", DumpJson(record["rows"]), " in all, from ",
       Counted(record["input_rows"], "input row"), "; ", DumpJson(reasons["skipped"]),
       " skipped as too long; ", DumpJson(reasons["error"]), " failed",
       generated ? "; " + DumpJson(reasons["length"]) + " ended at the length limit" : "");
  item("Tokens", DumpJson(record["prompt_tokens"]), " in prompts, ",
       DumpJson(record["generated_tokens"]), " generated");
  absl::StrAppend(&card, "\n## To reproduce it\n\nWith chorus ",
                  record["version"].get<std::string>(),
                  settings["deterministic"] == true
                      ? ", on any layout of the same kind of device"
                      : ", where rows may differ as the job was not deterministic",
                  ":\n\n", CodeBlock("sh", PrintableCommand(record["command"].get<std::string>())),
                  "\n## Settings\n\n", CodeBlock("json", DumpJson(settings, 2)));
  if (source.contains("template")) {
    absl::StrAppend(&card, "\n## The prompt template\n\n",
                    CodeBlock("jinja", source["template"].get<std::string>()));
  }
  return card;
}

}  // namespace

std::string BareCard(const DatasetPart& part) {
  return FormatCard({.metadata = {{"configs", CardConfigs(part)}}});
}

DatasetPart PartOfJob(const Json& record) {
  const Json source = record.value("source", Json());
  return {ScalarOf(source, "subset"), ScalarOf(source, "split")};
}

std::string MakeDatasetCard(const Json& record, const PathFlags& path_flags) {
  const Json shown = PublicRecord(record, path_flags);
  return FormatCard(
      {CardMetadata(shown), "\n" + MakeSection(PartOfJob(shown), DescribeJob(shown)) + "\n"});
}

std::string WithDigest(std::string card, std::string_view digest) {
  return std::move(card.insert(card.find('\n') + 1, absl::StrCat(kDigestComment, digest, "\n")));
}

std::string RenewCard(std::string old, const std::string& fresh, const DatasetPart& part) {
  if (!old.starts_with("---") || IsCardOfFirstRelease(old)) return fresh;
  if (const size_t at = old.find(kDigestComment); at != std::string::npos)
    old.erase(at, old.find('\n', at) + 1 - at);
  const std::string_view section = FindSection(old, part);
  if (section.empty()) return absl::StrCat(old, "\n", FindSection(fresh, part), "\n");
  return std::move(
      old.replace(section.data() - old.data(), section.size(), FindSection(fresh, part)));
}

bool CardHasDigest(std::string_view card, std::string_view digest) {
  return absl::StrContains(card, absl::StrCat(kDigestComment, digest));
}

std::string MakeSection(const DatasetPart& part, std::string_view text) {
  return absl::StrCat(SectionMark("start", part), "\n\n", absl::StripAsciiWhitespace(text), "\n\n",
                      SectionMark("end", part));
}

std::string_view FindSection(std::string_view text, const DatasetPart& part) {
  const std::string first = SectionMark("start", part);
  const std::string last = "\n" + SectionMark("end", part);
  const size_t found = text.starts_with(first) ? 0 : text.find("\n" + first);
  const size_t end = text.find(last, found);
  if (found == text.npos || end == text.npos) return {};
  const size_t begin = text.find(first, found);
  return text.substr(begin, end + last.size() - begin);
}

bool IsCardOfFirstRelease(std::string_view card) {
  return absl::StrContains(card, "\nEach row has the source's columns, the model's ") &&
         absl::StrContains(card, "\n## To reproduce it\n\nWith chorus ");
}

}  // namespace chorus
