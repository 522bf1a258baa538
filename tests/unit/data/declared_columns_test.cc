#include "data/tables/declared_columns.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <random>

#include "absl/strings/str_cat.h"
#include "data/output/table_output.h"
#include "data/tables/pandas_numbers.h"
#include "data/tables/schema_shape.h"
#include "data/tables/tables.h"
#include "tests/unit/data/shape_text.h"
#include "util/file.h"
#include "util/json_text.h"
#include "util/status.h"

namespace chorus {
namespace {

using testing::ElementsAre;

struct StoredColumn {
  std::string type;
  std::vector<std::string> values;
};

// Writes the values to Parquet as a column of that schema, and reads them back.
absl::StatusOr<StoredColumn> StoreAndRead(const Json& schema,
                                          const std::vector<std::string>& values) {
  const auto rows = [&](VisitRow visit) {
    for (const std::string& value : values)
      RETURN_IF_ERROR(visit(absl::StrCat(R"({"id": 1, "value": )", value, R"( , "last": 2})")));
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(std::vector<Column> columns, SurveyColumns(rows, {}));
  RETURN_IF_ERROR(DeclareColumns({{"value", schema}}, rows, columns));
  const auto stored = [&](VisitRow visit) { return VisitRowsToStore(columns, rows, visit); };
  const std::filesystem::path path =
      absl::StrCat(testing::TempDir(), "declared-", getpid(), ".parquet");
  const auto path_of = [&](int) { return std::filesystem::path(path); };
  ASSIGN_OR_RETURN(const Tables* tables, LoadTables());
  RETURN_IF_ERROR(tables->WriteParquet({stored, columns, {}, {}, UINT64_MAX, path_of}).status());
  ASSIGN_OR_RETURN(const auto source, tables->ReadParquet(path, "the table"));
  std::filesystem::remove(path);
  StoredColumn column{ShapeText(columns[1].shape)};
  for (;;) {
    ASSIGN_OR_RETURN(const std::optional<SourceRow> row, source->Next({}));
    if (!row) return column;
    column.values.emplace_back(SplitJsonObject(row->text).at(1).value);
  }
}

StoredColumn Store(const Json& schema, const std::vector<std::string>& values) {
  const absl::StatusOr<StoredColumn> column = StoreAndRead(schema, values);
  EXPECT_TRUE(column.ok()) << column.status();
  return column.value_or(StoredColumn());
}

Json RecordSchema() {
  return Json::parse(R"({"properties":{"n":{"type":"integer"},"x":{"type":"number"},
      "tags":{"items":{"properties":{"name":{"type":"string"}}}}}})");
}

TEST(DeclaredColumns, TheValuesDoNotChooseTheType) {
  for (const char* value : {"null", "{}", R"({"x":1,"tags":[]})", R"({"tags":[{},null],"n":2.0})"})
    EXPECT_EQ(Store(RecordSchema(), {value}).type, "{n:int,x:real,tags:[{name:text}]}") << value;
  EXPECT_THAT(Store(RecordSchema(), {R"({ "x": 1, "n": 1e3 })", "null"}).values,
              ElementsAre(R"({"n":1000,"x":1.0,"tags":null})", "null"));
}

TEST(DeclaredColumns, OnlyThePartThatDoesNotFitBecomesJson) {
  for (const auto& [value, type] : std::initializer_list<std::pair<const char*, const char*>>{
           {R"({"n":-9223372036854775808,"x":100000000000000000000,"tags":null})",
            "{n:int,x:real,tags:[{name:text}]}"},
           {R"({"n":9223372036854775808,"x":null,"tags":null})",
            "{n:json,x:real,tags:[{name:text}]}"},
           {R"({"n":null,"x":9007199254740993,"tags":null})", "{n:int,x:json,tags:[{name:text}]}"},
           {R"({"n":null,"x":null,"tags":[{"other":null}]})", "{n:int,x:real,tags:[json]}"},
           {R"("text")", "json"}}) {
    const StoredColumn column = Store(RecordSchema(), {"{}", value});
    EXPECT_EQ(column.type, type);
    EXPECT_EQ(Json::parse(column.values.at(1)), Json::parse(value));
  }
  const std::string digits(60, '7');
  EXPECT_THAT(Store({{"type", "integer"}}, {"1", digits}).values, ElementsAre("1", digits));
}

TEST(DeclaredColumns, MessagesAreStructsOnlyWhileAllArePlain) {
  const std::string plain = R"([{"content":"1","role":"user"}])";
  EXPECT_EQ(Store(SchemaOfChats(), {plain, "null", "[]"}).type, "[{role:text,content:text}]");
  for (const char* other : {
           R"([{"role":"assistant"}])",
           R"([{"role":"assistant","content":null}])",
           R"([{"role":"user","content":[{"type":"text","text":"a"}]}])",
           R"([{"role":"assistant","content":"","tool_calls":[{"arguments":{"a":null}}]}])",
       }) {
    const StoredColumn column = Store(SchemaOfChats(), {plain, other});
    EXPECT_EQ(column.type, "[json]");
    EXPECT_THAT(column.values, ElementsAre(plain, other));
  }
}

TEST(DeclaredColumns, ACsvCellIsJsonText) {
  const auto rows = [](VisitRow visit) {
    for (const char* value : {R"("1")", "1", R"({"a":[]})", "null"})
      RETURN_IF_ERROR(visit(absl::StrCat(R"({"id":"x","value":)", value, "}")));
    return absl::OkStatus();
  };
  const OutputFiles files(absl::StrCat(testing::TempDir(), "declared-", getpid(), ".csv"));
  Console console;
  ASSERT_TRUE(WriteDraft(files, {.declared = {{"value", true}}}, rows, console).ok());
  EXPECT_EQ(ReadTextFile(files.draft).value(),
            "id,value\r\n"
            R"(x,"""1""")"
            "\r\nx,1\r\n"
            R"(x,"{""a"":[]}")"
            "\r\nx,\r\n");
  RemoveDraft(files);
}

std::string Respell(std::string_view json) {
  std::string text;
  AppendRespelled(json, text);
  return text;
}

// pandas.io.json.ujson_loads misreads 0.3, 0.7, 0.70 and so on, and is right about 0.30 and
// 0.700000.
TEST(PandasNumbers, OnlyMisreadNumbersAreRespelled) {
  EXPECT_EQ(Respell(R"({"0.3\"0.3": [0.3, -0.7, 0.5, 3, 0.0, true, -Infinity]})"),
            R"({"0.3\"0.3": [0.30, -0.700000, 0.5, 3, 0.0, true, -Infinity]})");
}

TEST(PandasNumbers, RespellingKeepsTheValue) {
  std::mt19937_64 random(1);
  for (int i = 0; i < 5000; ++i) {
    const std::string number = absl::StrCat(
        random() >> random() % 64, ".", std::string(random() % 3, '0'), random() >> random() % 64,
        i % 2 == 0 ? "" : absl::StrCat("E", static_cast<int>(random() % 600) - 330));
    const Json value = Json::parse(Respell(number));
    ASSERT_TRUE(value.is_number_float()) << number;
    ASSERT_EQ(value, Json::parse(number)) << number;
  }
}

TEST(PandasNumbers, HugeNumbersAreThoseBeyond64Bits) {
  EXPECT_FALSE(HasHugeNumber(R"([18446744073709551615,-9223372036854775808,1e30])"));
  EXPECT_FALSE(HasHugeNumber(R"(["18446744073709551616",0.18446744073709551616])"));
  for (const char* json : {"[1,18446744073709551616]", "-9223372036854775809.5"})
    EXPECT_TRUE(HasHugeNumber(json)) << json;
}

// Makes schemas, and values that mostly follow them.
class RandomRecords {
 public:
  explicit RandomRecords(int seed) : random_(seed) {}

  Json Schema(int depth) {
    switch (random_() % (depth > 0 ? 7 : 2)) {
      case 0:
      case 1:
        return {{"type", Pick({"null", "boolean", "integer", "number", "string", "object"})}};
      case 2:
        return {{"type", "array"}, {"items", Schema(depth - 1)}};
      case 3:
        return {{"anyOf", Json::array({Schema(depth - 1), Schema(depth - 1)})}};
      default: {
        Json schema = {{"type", "object"}};
        for (int i = 0; i < 3; ++i) schema["properties"][Key()] = Schema(depth - 1);
        return schema;
      }
    }
  }

  Json Value(const Json& schema) {
    if (random_() % 50 == 0) return Value(Schema(1));
    if (schema.contains("anyOf")) return Value(schema["anyOf"][random_() % 2]);
    const Json& type = schema["type"];
    if (type == "null" || random_() % 10 == 0) return nullptr;
    if (type == "boolean") return random_() % 2 == 0;
    if (type == "string") return Pick({"", "null", "0.3", "[\"\\\n", "é😀"});
    if (type == "number" && random_() % 2 == 0) return static_cast<double>(random_() % 999) / 100;
    if (type == "integer" || type == "number") {
      return Parse(Pick({"0", "-7", "2.0", "1e25", "9007199254740993", "18446744073709551615",
                         "-123456789012345678901234567890", "1", "2", "3", "4", "5", "6"}));
    }
    Json value = type == "array" ? Json::array() : Json::object();
    for (int count = random_() % 4; count > 0; --count) {
      const std::string key = Key();
      if (type == "array") {
        value.push_back(Value(schema["items"]));
      } else if (!schema.contains("properties")) {
        value[key] = Value(Schema(0));
      } else if (schema["properties"].contains(key)) {
        value[key] = Value(schema["properties"][key]);
      }
    }
    return value;
  }

  static Json Parse(std::string_view text) { return ParseRowJson(text).value(); }

 private:
  const char* Pick(std::initializer_list<const char*> texts) {
    return texts.begin()[random_() % texts.size()];
  }
  std::string Key() { return Pick({"a", "b", "", "x.y", "\"é\""}); }

  std::mt19937 random_;
};

// Numbers must be exactly equal. A key that `given` lacks may be null.
bool Survives(const Json& given, const Json& stored) {
  if (given.is_number() && stored.is_number())
    return given.get<long double>() == stored.get<long double>();
  if (!given.is_structured() || given.type() != stored.type()) return given == stored;
  if (given.is_array()) return std::ranges::equal(given, stored, Survives);
  size_t found = 0;
  for (const auto& [key, value] : stored.items()) {
    if (!Survives(given.value(key, Json()), value)) return false;
    found += given.count(key);
  }
  return found == given.size();
}

TEST(DeclaredColumns, RandomValuesSurviveParquet) {
  int structs = 0;
  for (int seed = 0; seed < 200; ++seed) {
    RandomRecords random(seed);
    const Json schema = random.Schema(3);
    std::vector<std::string> values(8);
    for (std::string& value : values) value = DumpJson(random.Value(schema));
    const StoredColumn column = Store(schema, values);
    ASSERT_EQ(column.values.size(), values.size()) << schema;
    for (size_t i = 0; i < values.size(); ++i) {
      ASSERT_TRUE(Survives(RandomRecords::Parse(values[i]), RandomRecords::Parse(column.values[i])))
          << values[i] << " became " << column.values[i] << " under " << schema;
    }
    structs += column.type.starts_with('{') ? 1 : 0;
  }
  EXPECT_GT(structs, 50);  // storing everything as JSON would also keep the values
}

}  // namespace
}  // namespace chorus
