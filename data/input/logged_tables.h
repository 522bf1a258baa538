// Recognises the tables of Delta, Hudi, Iceberg, Paimon and Spark's streaming. They look like
// folders of Parquet, but their files also hold rows that were deleted, replaced or never
// committed, and only their log says which.
#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "hub/listing.h"

namespace chorus {

// Fails if one of `files`, which are relative to `folder`, belongs to such a table. The table may
// lie within the folder, or the folder may be one part of the table.
absl::Status RefuseLoggedTables(const std::filesystem::path& folder,
                                std::span<const std::string> files);

// The same for some files of the Hub repository `id`.
absl::Status RefuseLoggedTables(const std::string& id, const hub::Listing& listing,
                                std::span<const std::string> files);

}  // namespace chorus
