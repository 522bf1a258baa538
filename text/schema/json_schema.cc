#include "text/schema/json_schema.h"

#include <cmath>

#include "text/schema/mask/shapes.h"
#include "text/schema/mask/writer.h"
#include "text/schema/reader.h"
#include "text/schema/strict_json.h"
#include "text/schema/validator.h"
#include "util/status.h"

namespace chorus {
namespace {

// The work that one check may take: about a second, and more for a large value.
constexpr int64_t kBaseCheckSteps = 50'000'000;
constexpr int64_t kCheckStepsPerByte = 200;

// About the size of `value` as compact JSON. Refuses what no JSON text of ours could have given.
absl::StatusOr<int64_t> MeasureJson(const Json& value, int depth = 0) {
  if (value.is_string()) return std::ssize(value.get_ref<const std::string&>()) + 3;
  if (value.is_number_float() && !std::isfinite(value.get<double>()))
    return Invalid("JSON has no NaN or Infinity");
  if (!value.is_structured()) return 2;
  if (depth >= kMaxJsonDepth)
    return Invalid("JSON is nested more than ", kMaxJsonDepth, " levels deep");
  int64_t bytes = 2;
  for (auto member = value.begin(); member != value.end(); ++member) {
    ASSIGN_OR_RETURN(const int64_t inner, MeasureJson(*member, depth + 1));
    bytes += inner + (value.is_object() ? std::ssize(member.key()) + 3 : 0);
  }
  return bytes;
}

}  // namespace

JsonSchema::JsonSchema(Json document) : document_(std::move(document)) {}
JsonSchema::~JsonSchema() = default;

absl::StatusOr<std::shared_ptr<const JsonSchema>> JsonSchema::Compile(const Json& schema) {
  ASSIGN_OR_RETURN(const int64_t bytes, MeasureJson(schema));
  if (bytes > kMaxSchemaBytes)
    return Invalid("the schema is larger than the limit of ", kMaxSchemaBytes >> 20, " MiB");
  std::shared_ptr<JsonSchema> result(new JsonSchema(schema));
  ASSIGN_OR_RETURN(schema::NodeGraph graph, schema::ReadNodes(result->document_));
  result->graph_ = std::make_unique<schema::NodeGraph>(std::move(graph));

  schema::MaskContext context;
  ASSIGN_OR_RETURN(const std::vector<schema::Shape> shapes,
                   schema::BuildShapes(result->graph_->nodes.front(), context));
  ASSIGN_OR_RETURN(result->for_grammar_, schema::WriteShapes(shapes, context));
  result->checked_afterwards_.assign(context.afterwards.begin(), context.afterwards.end());
  return result;
}

absl::Status JsonSchema::Check(const Json& value) const {
  ASSIGN_OR_RETURN(const int64_t bytes, MeasureJson(value));
  int64_t steps_left = kBaseCheckSteps + kCheckStepsPerByte * bytes;
  return schema::Validate(graph_->nodes.front(), value, steps_left);
}

absl::StatusOr<Json> JsonSchema::Read(std::string_view text) const {
  ASSIGN_OR_RETURN(Json value, schema::ParseStrictJson(text));
  RETURN_IF_ERROR(Check(value));
  return value;
}

const std::vector<std::string>& JsonSchema::notices() const { return graph_->notices; }

}  // namespace chorus
