// The README.md of a dataset folder.
#pragma once

#include <string>
#include <string_view>

#include "data/output/dataset_folder.h"
#include "data/output/public_record.h"
#include "util/json.h"

namespace chorus {

// A minimal card, which only tells `datasets` and the Hub where the shards are.
std::string BareCard(const DatasetPart& part);

// `record` is the content of OUTPUT.run.json. The card omits local paths and escapes user text.
std::string MakeDatasetCard(const Json& record, const PathFlags& path_flags);
DatasetPart PartOfJob(const Json& record);

// A card stores the digest of its shards, by which chorus recognises folders that it wrote.
std::string WithDigest(std::string card, std::string_view digest);
bool CardHasDigest(std::string_view card, std::string_view digest);

// A repository's card has a section for each split that chorus uploaded, between two HTML comments.
std::string MakeSection(const DatasetPart& part, std::string_view text);
// The section with its enclosing comments. Empty if `text` has none for `part`.
std::string_view FindSection(std::string_view text, const DatasetPart& part);

// For a job that rewrites its folder: keeps the `old` card, which a user may have added to, but
// takes this split's section from the `fresh` one and removes the stale digest.
std::string RenewCard(std::string old, const std::string& fresh, const DatasetPart& part);

// Release 0.1.0 wrote cards with local paths and without section comments.
bool IsCardOfFirstRelease(std::string_view card);

}  // namespace chorus
