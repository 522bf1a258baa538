// Finds what a $ref points to inside a schema's own document.
#pragma once

#include <deque>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "text/schema/keywords.h"
#include "util/json.h"

namespace chorus::schema {

// The document, or a subschema with an $id of its own. References inside it are relative to it.
struct Resource {
  const Json* root = nullptr;
  std::string uri;
  Draft draft = Draft::kUnstated;
  absl::flat_hash_map<std::string, const Json*> anchors;
  // Those of $dynamicAnchor. The name "" stands for $recursiveAnchor.
  absl::flat_hash_map<std::string, const Json*> dynamic_anchors;
};

struct Located {
  const Json* schema;
  const Resource* resource;
};

class References {
 public:
  // Call once, first. `document` must outlive this.
  absl::Status Index(const Json& document);

  // `schema` is directly inside a schema of `parent`.
  Located Locate(const Json& schema, const Resource& parent) const;
  Located root() const { return {resources_.front().root, &resources_.front()}; }

  // `keyword` is $ref, $dynamicRef or $recursiveRef. The last two are refused if their target
  // depends on the path by which a value reaches them.
  absl::StatusOr<Located> Resolve(std::string_view keyword, std::string_view reference,
                                  const Resource& from);

 private:
  absl::Status IndexSchema(const Json& schema, Resource* resource);
  absl::StatusOr<Resource*> Identify(const Json& schema, Resource* parent);
  absl::StatusOr<Located> FollowPointer(std::string_view pointer, const Resource& resource);
  const Json* Child(const Json& parent, std::string_view step);

  std::deque<Resource> resources_;
  absl::flat_hash_map<std::string, const Resource*> by_uri_;
  absl::flat_hash_map<const Json*, const Resource*> resource_of_;
  absl::flat_hash_map<std::string, int> dynamic_anchor_counts_;
  // The members of objects that pointers go through, as Json's own lookup is linear.
  absl::flat_hash_map<const Json*, absl::flat_hash_map<std::string_view, const Json*>> members_;
};

}  // namespace chorus::schema
