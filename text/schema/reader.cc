#include "text/schema/reader.h"

#include <algorithm>
#include <cmath>

#include "text/schema/references.h"
#include "util/status.h"
#include "util/suggestion.h"
#include "util/utf8.h"

namespace chorus::schema {
namespace {

constexpr size_t kMaxNotices = 20;
constexpr size_t kMaxSpellChecks = 1000;
constexpr size_t kMaxPatterns = 2000;

absl::StatusOr<Types> ReadTypes(const Json& value) {
  constexpr std::pair<std::string_view, Types> kTypes[] = {
      {"null", kNull},     {"boolean", kBoolean}, {"integer", kInteger}, {"number", kNumber},
      {"string", kString}, {"array", kArray},     {"object", kObject}};
  if (value.is_object() || value.empty()) return Invalid("must be a type's name or a list of them");
  Types types = 0;
  for (const Json& name : value) {  // a string is its own only element
    const std::string text = name.is_string() ? name.get<std::string>() : "";
    const auto* found = std::ranges::find(kTypes, text, [](const auto& t) { return t.first; });
    if (found == std::end(kTypes)) {
      return Invalid("has ", PreviewJson(name),
                     ", which is not one of null, boolean, integer, number, string, array, object");
    }
    types |= found->second;
  }
  return types;
}

absl::Status ReadCount(const Json& value, int64_t& count) {
  if (TypeOf(value) != kInteger || ToDouble(value) < 0)
    return Invalid("must be a whole number, 0 or more, not ", PreviewJson(value));
  count = static_cast<int64_t>(std::min(ToDouble(value), 0x1p62));
  return absl::OkStatus();
}

absl::Status ReadNames(const Json& value, std::vector<std::string_view>& names) {
  if (!value.is_array() || !std::ranges::all_of(value, &Json::is_string))
    return Invalid("must be a list of property names, not ", PreviewJson(value));
  for (const Json& name : value) names.push_back(name.get_ref<const std::string&>());
  return absl::OkStatus();
}

Choices MakeChoices(const char* keyword, std::span<const Json> values) {
  Choices choices{keyword, {}, {}};
  for (const Json& value : values) {
    if (choices.keys.insert(EqualityKey(value)).second) choices.values.push_back(&value);
  }
  return choices;
}

int64_t* CountOf(std::string_view key, Node& node) {
  const std::pair<std::string_view, CountRange*> ranges[] = {{"Length", &node.length},
                                                             {"Items", &node.item_count},
                                                             {"Contains", &node.contains_count},
                                                             {"Properties", &node.property_count}};
  if (!key.starts_with("min") && !key.starts_with("max")) return nullptr;
  for (const auto& [noun, range] : ranges) {
    if (key.substr(3) == noun) return key.starts_with("min") ? &range->min : &range->max;
  }
  return nullptr;
}

// Where a keyword that holds one schema goes.
const Node** SlotOf(std::string_view key, Node& node) {
  const std::pair<std::string_view, const Node**> slots[] = {
      {"items", &node.items},
      {"additionalItems", &node.items},
      {"unevaluatedItems", &node.unevaluated_items},
      {"contains", &node.contains},
      {"additionalProperties", &node.additional_properties},
      {"unevaluatedProperties", &node.unevaluated_properties},
      {"propertyNames", &node.property_names},
      {"not", &node.negated},
      {"if", &node.condition},
      {"then", &node.then},
      {"else", &node.otherwise}};
  for (const auto& [name, slot] : slots) {
    if (key == name) return slot;
  }
  return nullptr;
}

class NodeReader {
 public:
  explicit NodeReader(const Json& document) : document_(document) {}

  absl::StatusOr<NodeGraph> Read() && {
    RETURN_IF_ERROR(references_.Index(document_));
    NodeFor(references_.root());
    // A queue, as a chain of references may be far longer than the stack could follow.
    while (!unread_.empty()) {
      const auto [node, resource] = unread_.front();
      unread_.pop_front();
      resource_ = resource;
      RETURN_IF_ERROR(ReadNode(*node));
    }
    for (const Node& node : graph_.nodes) RETURN_IF_ERROR(MeasureInPlaceDepth(node, 0).status());
    return std::move(graph_);
  }

 private:
  std::string Place(const Json& part) const {
    return "#" + Abbreviate(PointerTo(part, document_), 200);
  }

  Node* NodeFor(const Located& place) {
    Node*& node = nodes_[place.schema];
    if (node == nullptr) {
      node = &graph_.nodes.emplace_back();
      node->source = place.schema;
      unread_.emplace_back(node, place.resource);
    }
    return node;
  }

  const Node* Child(const Json& schema) { return NodeFor(references_.Locate(schema, *resource_)); }

  // One notice for each subject, at the first place that has it.
  void Notice(const Node& node, std::string_view subject, std::string_view remark) {
    if (graph_.notices.size() < kMaxNotices && noticed_.emplace(subject).second)
      graph_.notices.push_back(absl::StrCat(subject, " at ", Place(*node.source), remark));
  }

  absl::Status ReadNode(Node& node) {
    const Json& schema = *node.source;
    if (schema.is_boolean()) {
      node.types = schema.get<bool>() ? kAnyType : 0;
      return absl::OkStatus();
    }
    if (!schema.is_object()) {
      return Invalid("the schema at ", Place(schema), " must be an object, true or false, not ",
                     PreviewJson(schema));
    }
    const Draft draft = resource_->draft;
    node.is_draft4 = draft == Draft::k4;
    node.contains_evaluates = draft >= Draft::k2020;
    const bool only_ref = draft <= Draft::k7 && schema.contains("$ref");
    for (const auto& [key, value] : schema.get_ref<const Json::object_t&>()) {
      const Keyword* keyword = FindKeyword(key);
      if (keyword == nullptr) {
        if (unknown_keys_.size() >= kMaxSpellChecks || !unknown_keys_.insert(key).second) continue;
        if (const std::string hint = SuggestKeyword(key); !hint.empty())
          Notice(node, PreviewJson(key), " is no keyword, so it has no effect" + hint);
      } else if (keyword->since > draft) {
        Notice(node, key, " has no effect in the draft that $schema names");
      } else if (keyword->holds == Keyword::kNothingToCheck || key == "$defs" ||
                 key == "definitions") {
        continue;
      } else if (only_ref && key != "$ref") {
        Notice(node, key, " has no effect beside $ref in the draft that $schema names");
      } else if (const absl::Status status = ReadKeyword(key, value, node); !status.ok()) {
        return {status.code(), absl::StrCat(key, " at ", Place(schema), " ", status.message())};
      }
    }
    if (node.condition == nullptr) node.then = node.otherwise = nullptr;
    if (draft == Draft::k7 && !only_ref) ReadContent(node);
    const Json* nullable = FindMember(schema, "nullable");
    if (nullable != nullptr && *nullable == true)
      Notice(node, "nullable",
             R"( is OpenAPI's, and has no effect in JSON Schema; add "null" to the type)");
    return absl::OkStatus();
  }

  void ReadContent(Node& node) {
    const Json* encoding = FindMember(*node.source, "contentEncoding");
    const Json* media_type = FindMember(*node.source, "contentMediaType");
    const bool is_base64 = encoding != nullptr && *encoding == "base64";
    const bool is_json = media_type != nullptr && *media_type == "application/json" &&
                         (encoding == nullptr || is_base64);
    if (!is_base64 && !is_json) return;
    Node& content = graph_.nodes.emplace_back();
    content.source = node.source;
    content.format = &ContentFormat(is_base64, is_json);
    node.all_of.push_back(&content);
  }

  absl::Status ReadKeyword(std::string_view key, const Json& value, Node& node) {
    if (int64_t* count = CountOf(key, node)) return ReadCount(value, *count);
    if (key == "prefixItems" || (key == "items" && value.is_array())) {
      if (key == "items" && node.source->contains("prefixItems"))
        return Invalid("must be one schema, as prefixItems has the list");
      return ReadList(value, node.prefix_items);
    }
    if (key == "additionalItems") {
      const Json* items = FindMember(*node.source, "items");
      if (items == nullptr || !items->is_array()) return absl::OkStatus();
    }
    if (const Node** slot = SlotOf(key, node)) {
      *slot = Child(value);
      return absl::OkStatus();
    }
    if (key.ends_with("Of") && key != "multipleOf") {
      if (value.empty()) return Invalid("must be a list of at least one schema");
      return ReadList(value, key == "allOf"   ? node.all_of
                             : key == "anyOf" ? node.any_of
                                              : node.one_of);
    }
    if (key.ends_with("imum")) return ReadBound(key, value, node);
    if (key.starts_with('$') || key == "pattern" || key == "format") {
      if (!value.is_string()) return Invalid("must be a string, not ", PreviewJson(value));
      return ReadTextKeyword(key, value.get_ref<const std::string&>(), node);
    }
    if (key.starts_with("depend") || key == "properties" || key == "patternProperties") {
      if (!value.is_object()) return Invalid("must be an object, not ", PreviewJson(value));
      for (const auto& [name, member] : value.get_ref<const Json::object_t&>())
        RETURN_IF_ERROR(ReadMember(FindKeyword(key)->name, name, member, node));
      node.lists_properties |= key == "properties";
      return absl::OkStatus();
    }
    return ReadPlainKeyword(key, value, node);
  }

  static absl::Status ReadPlainKeyword(std::string_view key, const Json& value, Node& node) {
    if (key == "type") {
      ASSIGN_OR_RETURN(node.types, ReadTypes(value));
      node.names_types = true;
    } else if (key == "const") {
      node.choices.push_back(MakeChoices("const", {&value, 1}));
    } else if (key == "enum") {
      if (!value.is_array()) return Invalid("must be a list, not ", PreviewJson(value));
      node.choices.push_back(MakeChoices("enum", value.get_ref<const Json::array_t&>()));
    } else if (key == "multipleOf") {
      if (!value.is_number() || ToDouble(value) <= 0)
        return Invalid("must be a number above 0 that fits 64 bits, not ", PreviewJson(value));
      node.multiple_of = &value;
    } else if (key == "uniqueItems") {
      if (!value.is_boolean()) return Invalid("must be true or false, not ", PreviewJson(value));
      node.unique_items = value.get<bool>();
    } else if (key == "required") {
      return ReadNames(value, node.required);
    } else {
      return Unsupported("is not supported");
    }
    return absl::OkStatus();
  }

  absl::Status ReadList(const Json& value, std::vector<const Node*>& list) {
    if (!value.is_array()) return Invalid("must be a list of schemas, not ", PreviewJson(value));
    for (const Json& schema : value) list.push_back(Child(schema));
    return absl::OkStatus();
  }

  static absl::Status ReadBound(std::string_view key, const Json& value, Node& node) {
    Bound bound{&value, key.ends_with("aximum"), key.starts_with("exclusive")};
    // In draft 4, exclusiveMinimum is a switch on minimum.
    if (bound.is_exclusive && value.is_boolean()) return absl::OkStatus();
    if (!IsNumber(value)) return Invalid("must be a number, not ", PreviewJson(value));
    const Json* flag =
        FindMember(*node.source, bound.is_upper ? "exclusiveMaximum" : "exclusiveMinimum");
    bound.is_exclusive |= flag != nullptr && *flag == true;
    node.bounds.push_back(bound);
    return absl::OkStatus();
  }

  absl::Status ReadTextKeyword(std::string_view key, const std::string& text, Node& node) {
    if (key == "pattern") {
      ASSIGN_OR_RETURN(node.pattern, PatternFor(text));
    } else if (key == "format") {
      node.format = FindFormat(text);
      if (node.format == nullptr && !IsDescriptiveFormat(text)) {
        Notice(node, "the format " + PreviewJson(text),
               " is unknown, so it is not checked" + Suggest(text, FormatNames()));
      }
    } else {
      const absl::StatusOr<Located> target = references_.Resolve(key, text, *resource_);
      if (!target.ok()) {
        return {target.status().code(),
                absl::StrCat("(", PreviewJson(text), ") ", target.status().message())};
      }
      Node* referenced = NodeFor(*target);
      referenced->is_referenced = true;
      node.all_of.push_back(referenced);
    }
    return absl::OkStatus();
  }

  // One member of a keyword that is an object. `keyword` is a literal.
  absl::Status ReadMember(std::string_view keyword, std::string_view name, const Json& member,
                          Node& node) {
    if (keyword == "properties") {
      node.AddProperty(name, Child(member));
    } else if (keyword == "patternProperties") {
      ASSIGN_OR_RETURN(const SearchPattern* pattern, PatternFor(name));
      node.pattern_properties.emplace_back(pattern, Child(member));
    } else if (keyword == "dependentRequired" || (keyword == "dependencies" && member.is_array())) {
      Node& requirement = graph_.nodes.emplace_back();
      RETURN_IF_ERROR(ReadNames(member, requirement.required));
      node.dependents.push_back({keyword.begin(), name, &requirement});
    } else {
      node.dependents.push_back({keyword.begin(), name, Child(member)});
    }
    return absl::OkStatus();
  }

  absl::StatusOr<const SearchPattern*> PatternFor(std::string_view source) {
    const SearchPattern*& known = patterns_[source];
    if (known != nullptr) return known;
    if (patterns_.size() > kMaxPatterns)
      return Invalid("is beyond the limit of ", kMaxPatterns, " different patterns");
    ASSIGN_OR_RETURN(SearchPattern pattern,
                     Annotate(SearchPattern::Compile(source),
                              "has the unusable regular expression " + PreviewJson(source)));
    return known = &graph_.patterns.emplace_back(std::move(pattern));
  }

  // The longest chain of nodes that apply to one value. A cycle of them could never be checked.
  absl::StatusOr<int> MeasureInPlaceDepth(const Node& node, int above) {
    constexpr int kInProgress = -1;
    const auto [known, is_new] = depths_.try_emplace(&node, kInProgress);
    int depth = is_new ? 0 : known->second;
    if (depth == kInProgress) {
      return Invalid("the schema at ", Place(*node.source),
                     " leads back to itself by $ref without going into a property or an item");
    }
    if (above + depth > kMaxInPlaceDepth) {
      return Invalid("$ref, allOf, anyOf and the like are nested more than ", kMaxInPlaceDepth,
                     " deep on one value");
    }
    if (!is_new) return depth;
    for (const Node* child : node.InPlace()) {
      ASSIGN_OR_RETURN(const int below, MeasureInPlaceDepth(*child, above + 1));
      depth = std::max(depth, below + 1);
    }
    return depths_[&node] = depth;
  }

  const Json& document_;
  References references_;
  NodeGraph graph_;
  const Resource* resource_ = nullptr;  // of the node being read
  std::deque<std::pair<Node*, const Resource*>> unread_;
  absl::flat_hash_map<const Json*, Node*> nodes_;
  absl::flat_hash_map<std::string_view, const SearchPattern*> patterns_;
  absl::flat_hash_map<const Node*, int> depths_;
  absl::flat_hash_set<std::string_view> unknown_keys_;
  absl::flat_hash_set<std::string> noticed_;
};

}  // namespace

absl::StatusOr<NodeGraph> ReadNodes(const Json& document) { return NodeReader(document).Read(); }

}  // namespace chorus::schema
