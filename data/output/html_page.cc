#include "data/output/html_page.h"

#include <array>

#include "absl/strings/str_format.h"
#include "data/input/row_reader.h"
#include "data/output/dataset_folder.h"
#include "data/output/scored_text.h"
#include "util/file.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus {
namespace {

constexpr std::string_view kPageHead =
    R"(<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width">
<title>Token losses</title>
<style>
body { max-width: 46rem; margin: 2rem auto 12rem; padding: 0 1rem; font: 16px/1.7 system-ui, sans-serif; color: #1a1a1a; background: #fff; }
h1 { font-size: 1.4rem; margin: 0; }
h2 { font-size: .85rem; font-weight: 600; color: #555; margin: 1.5rem 0 .2rem; }
p { margin: 0; white-space: pre-wrap; overflow-wrap: anywhere; }
i { font-style: normal; color: #767676; }
span { position: relative; padding: .1em 0; }
span[data-tip]:hover { outline: 1px solid #1a1a1a; }
span[data-tip]:hover::after { content: attr(data-tip); position: absolute; left: 0; top: 100%; z-index: 1; margin-top: .3rem; padding: .4rem .6rem; border-radius: 4px; font: 13px/1.4 monospace; white-space: pre; direction: ltr; color: #fff; background: #222; pointer-events: none; }
.break::before { content: "\21b5"; color: #767676; }
)";

// Control characters become Unicode Control Pictures, as a browser would drop or change them.
std::string EscapeHtml(std::string_view text) {
  constexpr char32_t kControlPictures = 0x2400;
  std::string escaped;
  for (const char c : text) {
    if (std::string_view("&<>\"'").find(c) != std::string_view::npos) {
      absl::StrAppend(&escaped, "&#", static_cast<int>(c), ";");
    } else if (static_cast<unsigned char>(c) < ' ' && c != '\n' && c != '\t') {
      AppendUtf8(kControlPictures + c, escaped);
    } else {
      escaped += c;
    }
  }
  return escaped;
}

std::string ShadeStyles() {
  std::string styles;
  for (int shade = 0; shade < kShades; ++shade) {
    absl::StrAppendFormat(&styles, ".s%d { background: hsl(%d 100%% %d%%); }\n", shade,
                          52 - 6 * shade, 99 - 5 * shade);
  }
  return styles;
}

std::string ShadeLegend() {
  std::string legend = "<p><i>Loss in nats: </i>";
  for (int shade = 0; shade < kShades; ++shade) {
    absl::StrAppendFormat(&legend, "<span class=s%d> %g%s </span>", shade, shade * kLossOfShade,
                          shade + 1 == kShades ? "+" : "");
  }
  return legend + "<i> Point at a token for its alternatives.</i></p>\n";
}

}  // namespace

void HtmlPage::Add(std::string_view row) {
  if (room_ < 0) return;
  for (const ScoredText& text : ReadScoredTexts(ParseJson(row).value_or(Json()), output_)) {
    if (--room_ < 0) return;
    absl::StrAppend(&body_, "<h2>", EscapeHtml(text.heading), "</h2>\n<p dir=auto><i>",
                    EscapeHtml(text.context), "</i>");
    for (const ShadedPiece& piece : text.pieces) {
      if (--room_ < 0) break;
      const std::string tip =
          absl::StrFormat("%s loss %.2f%s", QuoteJson(piece.text), piece.loss, piece.alternatives);
      absl::StrAppendFormat(&body_, R"(<span class="s%d%s" data-tip="%s">%s</span>)", piece.shade(),
                            piece.text.starts_with('\n') ? " break" : "", EscapeHtml(tip),
                            EscapeHtml(piece.text));
    }
    body_ += "</p>\n";
  }
}

absl::Status HtmlPage::AddFile(const std::filesystem::path& output, Console& console) {
  InputOptions rows = OutputAsInput(output);
  rows.wanted_columns = {output_.column};
  ASSIGN_OR_RETURN(RowReader reader, RowReader::Open(rows, console));
  while (!reader.done() && room_ >= 0) {
    ASSIGN_OR_RETURN(const std::optional<InputRow> row, reader.Next(std::chrono::milliseconds(0)));
    if (!row) continue;
    if (row->error.ok()) {
      Add(row->text);
    } else {
      absl::StrAppend(&body_, "<h2>row ", row->index,
                      " is not shown: ", EscapeHtml(row->error.message()), "</h2>\n");
    }
  }
  return absl::OkStatus();
}

absl::Status HtmlPage::Write(Console& console) const {
  std::string page = absl::StrCat(kPageStart, kPageHead, ShadeStyles(),
                                  "</style>\n<h1>Token losses</h1>\n", ShadeLegend(), body_);
  if (room_ < 0) {
    const std::string note =
        absl::StrCat("the page shows only the first ", kMaxTokensOnPage, " tokens");
    console.Notice(note);
    absl::StrAppend(&page, "<h2>", note, "</h2>\n");
  }
  RETURN_IF_ERROR(WriteFileAtomically(path_, page));
  console.Line("page      " + name_);
  return absl::OkStatus();
}

}  // namespace chorus
