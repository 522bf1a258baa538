// The README.md of a dataset folder.
#pragma once

#include <string>
#include <string_view>

#include "data/output/dataset_folder.h"
#include "data/output/public_record.h"
#include "util/json.h"

namespace chorus {

// Only what tells `datasets` and the Hub where the rows are.
std::string BareCard(const DatasetPart& part);

// `record` is that of OUTPUT.run.json. The card has no local path, and shows a user's text as text.
DatasetPart PartOfJob(const Json& record);
std::string MakeDatasetCard(const Json& record, const PathFlags& path_flags);

// A card notes the digest of its shards, by which chorus knows its own folders.
std::string WithDigest(std::string card, std::string_view digest);
bool CardHasDigest(std::string_view card, std::string_view digest);

// A repository's card has a section for each part that chorus uploaded, between two comments.
std::string MakeSection(const DatasetPart& part, std::string_view text);
// With those comments. Empty if `text` has none for `part`.
std::string_view FindSection(std::string_view text, const DatasetPart& part);

// For a folder whose job has gone on: its `old` card, which a user may have added to, with the
// section of the `fresh` one and no digest.
std::string RenewCard(std::string old, const std::string& fresh, const DatasetPart& part);

// The first release wrote a job's card without such comments, and with local paths.
bool IsCardOfFirstRelease(std::string_view card);

}  // namespace chorus
