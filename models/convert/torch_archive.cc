#include "models/convert/torch_archive.h"

#include <archive.h>
#include <archive_entry.h>

#include <memory>
#include <vector>

#include "util/status.h"

namespace chorus::convert {
namespace {

// Appends one archive to a file. Members are not compressed, so that a reader can take parts.
class ZipWriter {
 public:
  explicit ZipWriter(File& file) : file_(file) {}
  ZipWriter(const ZipWriter&) = delete;
  ZipWriter& operator=(const ZipWriter&) = delete;
  ~ZipWriter() { archive_write_free(zip_); }

  absl::Status Start(const pickle::Code& value) {
    ASSIGN_OR_RETURN(const uint64_t start, file_.Size());
    place_.begin = place_.end = static_cast<int64_t>(start);
    archive_write_set_format_zip(zip_);
    archive_write_zip_set_compression_store(zip_);
    archive_write_set_bytes_per_block(zip_, 0);  // no buffer, and no padding at the end
    RETURN_IF_ERROR(Check(archive_write_open(zip_, this, nullptr, Write, nullptr)));
    RETURN_IF_ERROR(Add("data.pkl", pickle::Finish(value)));
    RETURN_IF_ERROR(Add("byteorder", "little"));
    return Add("version", "3\n");
  }

  absl::Status Add(std::string_view member, int64_t size,
                   absl::FunctionRef<absl::Status(ByteSink)> produce) {
    const std::unique_ptr<archive_entry, decltype(&archive_entry_free)> entry(archive_entry_new(),
                                                                              archive_entry_free);
    archive_entry_set_pathname(entry.get(), absl::StrCat("archive/", member).c_str());
    archive_entry_set_mode(entry.get(), AE_IFREG | 0644);
    archive_entry_set_size(entry.get(), size);
    RETURN_IF_ERROR(Check(archive_write_header(zip_, entry.get())));
    return produce([&](std::string_view bytes) {
      return Check(archive_write_data(zip_, bytes.data(), bytes.size()));
    });
  }

  absl::StatusOr<Range> Finish() {
    RETURN_IF_ERROR(Check(archive_write_close(zip_)));
    return place_;
  }

 private:
  static la_ssize_t Write(archive*, void* data, const void* bytes, size_t size) {
    auto& self = *static_cast<ZipWriter*>(data);
    if (self.status_.ok()) self.status_ = self.file_.Write({static_cast<const char*>(bytes), size});
    self.place_.end += static_cast<int64_t>(size);
    return self.status_.ok() ? static_cast<la_ssize_t>(size) : -1;
  }

  absl::Status Add(std::string_view member, std::string_view bytes) {
    return Add(member, std::ssize(bytes), [&](ByteSink sink) { return sink(bytes); });
  }

  // Of what a call of libarchive's returned.
  absl::Status Check(la_ssize_t result) const {
    if (result >= 0 || !status_.ok()) return status_;
    return Invalid("cannot write ", file_.name(), ": ",
                   absl::NullSafeStringView(archive_error_string(zip_)));
  }

  File& file_;
  archive* zip_ = archive_write_new();
  Range place_;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<Range> SaveValue(const pickle::Code& value, File& file) {
  ZipWriter zip(file);
  RETURN_IF_ERROR(zip.Start(value));
  return zip.Finish();
}

absl::StatusOr<Range> SaveTensor(const TorchTypeNames& type, std::span<const int64_t> shape,
                                 absl::FunctionRef<absl::Status(ByteSink)> produce, File& file) {
  using pickle::Bool, pickle::Call, pickle::Code, pickle::Global, pickle::Int, pickle::IntTuple,
      pickle::Persistent, pickle::Text, pickle::Tuple;
  std::vector<int64_t> strides(shape.size());
  int64_t count = 1;
  for (size_t axis = shape.size(); axis-- > 0; count *= shape[axis]) strides[axis] = count;

  const Code storage = Persistent(
      Tuple({Text("storage"), Global("torch", type.storage), Text("0"), Text("cpu"), Int(count)}));
  const Code no_hooks = Call(Global("collections", "OrderedDict"), {});
  const Code tensor = Call(Global("torch._utils", "_rebuild_tensor_v2"),
                           {storage, /*offset*/ Int(0), IntTuple(shape), IntTuple(strides),
                            /*requires_grad*/ Bool(false), no_hooks});
  ZipWriter zip(file);
  RETURN_IF_ERROR(zip.Start(tensor));
  RETURN_IF_ERROR(zip.Add("data/0", count * type.bytes, produce));
  return zip.Finish();
}

}  // namespace chorus::convert
