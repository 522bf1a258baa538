#include "text/schema/references.h"

#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "util/percent.h"
#include "util/status.h"

namespace chorus::schema {
namespace {

constexpr size_t kMaxUriBytes = 2048;

const std::string* StringMember(const Json& schema, std::string_view key) {
  const Json* member = FindMember(schema, key);
  return member == nullptr ? nullptr : member->get_ptr<const std::string*>();
}

// As in Python's jsonschema, a $schema that we don't know counts as none.
absl::StatusOr<Draft> DraftOf(const Json& schema, Draft inherited) {
  const std::string* uri = StringMember(schema, "$schema");
  if (uri == nullptr) return inherited;
  constexpr std::pair<std::string_view, Draft> kDrafts[] = {{"/draft-04/", Draft::k4},
                                                            {"/draft-06/", Draft::k6},
                                                            {"/draft-07/", Draft::k7},
                                                            {"/draft/2019-09/", Draft::k2019},
                                                            {"/draft/2020-12/", Draft::k2020}};
  for (const auto& [path, draft] : kDrafts) {
    if (absl::StrContains(*uri, absl::StrCat("json-schema.org", path))) return draft;
  }
  if (absl::StrContains(*uri, "json-schema.org/draft-0")) {
    return Unsupported("$schema ", PreviewJson(*uri),
                       " is not supported; use draft 4, 6, 7, 2019-09 or 2020-12");
  }
  return inherited;
}

// RFC 3986, section 5.2. Neither has a fragment.
std::string ResolveUri(std::string_view base, std::string_view reference) {
  if (reference.empty()) return std::string(base);
  const auto scheme_size = [](std::string_view uri) {
    const size_t end = uri.find_first_of(":/?");
    return end != std::string_view::npos && uri[end] == ':' ? end + 1 : 0;
  };
  if (scheme_size(reference) > 0) return std::string(reference);
  size_t path_start = scheme_size(base);
  if (reference.starts_with("//")) return absl::StrCat(base.substr(0, path_start), reference);
  base = base.substr(0, base.find('?'));
  if (reference.starts_with('?')) return absl::StrCat(base, reference);
  const bool has_host = base.substr(path_start).starts_with("//");
  if (has_host) path_start = std::min(base.find('/', path_start + 2), base.size());
  std::string_view folder = base.substr(path_start);
  folder = folder.empty() && has_host ? "/" : folder.substr(0, folder.rfind('/') + 1);
  const std::string path = absl::StrCat(reference.starts_with('/') ? "" : folder, reference);
  std::vector<std::string_view> segments;
  for (const std::string_view segment : absl::StrSplit(path, '/')) {
    if (segment == ".." && !segments.empty() && !segments.back().empty()) segments.pop_back();
    if (segment != "." && segment != "..") segments.push_back(segment);
  }
  return absl::StrCat(base.substr(0, path_start), absl::StrJoin(segments, "/"));
}

std::pair<std::string_view, std::string_view> SplitFragment(std::string_view uri) {
  return absl::StrSplit(uri, absl::MaxSplits('#', 1));
}

}  // namespace

absl::Status References::Index(const Json& document) { return IndexSchema(document, nullptr); }

// Returns the resource that `schema` belongs to, which is a new one if it has an $id.
absl::StatusOr<Resource*> References::Identify(const Json& schema, Resource* parent) {
  ASSIGN_OR_RETURN(const Draft draft,
                   DraftOf(schema, parent == nullptr ? Draft::kUnstated : parent->draft));
  const std::string* id = StringMember(schema, draft == Draft::k4 ? "id" : "$id");
  // Until draft 7, a $ref hides all that is beside it.
  if (draft <= Draft::k7 && parent != nullptr && schema.contains("$ref")) id = nullptr;
  const auto [address, fragment] = SplitFragment(id == nullptr ? std::string_view() : *id);
  Resource* resource = parent;
  if (parent == nullptr || !address.empty()) {
    std::string uri = ResolveUri(parent == nullptr ? std::string_view() : parent->uri, address);
    if (uri.size() > kMaxUriBytes)
      return Invalid("an $id is longer than the limit of ", kMaxUriBytes, " bytes");
    // Generators often write ids such as "root.json#/properties/a", which name no new resource.
    if (parent == nullptr || uri != parent->uri) {
      resource = &resources_.emplace_back();
      resource->root = &schema;
      resource->uri = std::move(uri);
      resource->draft = draft;
      by_uri_.try_emplace(resource->uri, resource);
    }
  }
  if (!fragment.empty()) resource->anchors.try_emplace(fragment, &schema);
  return resource;
}

absl::Status References::IndexSchema(const Json& schema, Resource* resource) {
  ASSIGN_OR_RETURN(resource, Identify(schema, resource));
  resource_of_[&schema] = resource;
  if (!schema.is_object()) return absl::OkStatus();
  for (const auto& [key, value] : schema.get_ref<const Json::object_t&>()) {
    if ((key == "$anchor" || key == "$dynamicAnchor") && value.is_string())
      resource->anchors.try_emplace(value.get<std::string>(), &schema);
    if ((key == "$dynamicAnchor" && value.is_string()) ||
        (key == "$recursiveAnchor" && value == true && resource->root == &schema)) {
      const std::string name = value.is_string() ? value.get<std::string>() : "";
      resource->dynamic_anchors.try_emplace(name, &schema);
      ++dynamic_anchor_counts_[name];
    }
    const Keyword* keyword = FindKeyword(key);
    if (keyword == nullptr || keyword->holds < Keyword::kSchemas || !value.is_structured())
      continue;
    if (keyword->holds == Keyword::kSchemas && value.is_object()) {
      RETURN_IF_ERROR(IndexSchema(value, resource));
    } else {
      for (const Json& child : value) RETURN_IF_ERROR(IndexSchema(child, resource));
    }
  }
  return absl::OkStatus();
}

Located References::Locate(const Json& schema, const Resource& parent) const {
  const auto found = resource_of_.find(&schema);
  return {&schema, found == resource_of_.end() ? &parent : found->second};
}

const Json* References::Child(const Json& parent, std::string_view step) {
  if (parent.is_array()) {
    size_t index = 0;
    return absl::SimpleAtoi(step, &index) && index < parent.size() ? &parent[index] : nullptr;
  }
  if (!parent.is_object()) return nullptr;
  auto& members = members_[&parent];
  if (members.empty()) {
    for (const auto& [key, value] : parent.get_ref<const Json::object_t&>()) members[key] = &value;
  }
  const auto found = members.find(step);
  return found == members.end() ? nullptr : found->second;
}

absl::StatusOr<Located> References::FollowPointer(std::string_view pointer,
                                                  const Resource& resource) {
  Located place{resource.root, &resource};
  if (pointer.empty()) return place;
  for (const std::string_view step : absl::StrSplit(pointer.substr(1), '/')) {
    const Json* child = Child(*place.schema, absl::StrReplaceAll(step, {{"~1", "/"}, {"~0", "~"}}));
    if (child == nullptr) return Invalid("points to nothing in the schema");
    place = Locate(*child, *place.resource);
  }
  return place;
}

absl::StatusOr<Located> References::Resolve(std::string_view keyword, std::string_view reference,
                                            const Resource& from) {
  const auto [address, encoded] = SplitFragment(reference);
  const Resource* resource = &from;
  if (!address.empty()) {
    const auto found = by_uri_.find(ResolveUri(from.uri, address));
    if (found == by_uri_.end())
      return Unsupported("points to another document, and none is fetched; copy it into $defs");
    resource = found->second;
  }
  const std::string fragment = DecodePercents(encoded);

  if (keyword != "$ref" && resource->dynamic_anchors.contains(fragment) &&
      dynamic_anchor_counts_[fragment] > 1) {
    // The outermost resource with that anchor wins, and every path starts at the document.
    const Resource& document = resources_.front();
    const auto outermost = document.dynamic_anchors.find(fragment);
    if (outermost == document.dynamic_anchors.end())
      return Unsupported("has several possible targets, which is not supported; use $ref");
    return Located{outermost->second, &document};
  }
  if (fragment.empty() || fragment.starts_with('/')) return FollowPointer(fragment, *resource);
  const auto anchor = resource->anchors.find(fragment);
  if (anchor == resource->anchors.end()) return Invalid("points to nothing in the schema");
  return Located{anchor->second, resource};
}

}  // namespace chorus::schema
