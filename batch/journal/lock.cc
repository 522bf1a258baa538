#include "batch/journal/lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <random>

#include "util/file_lock.h"
#include "util/json.h"
#include "util/status.h"
#include "util/stopwatch.h"
#include "util/ticker.h"
#include "util/utf8.h"

namespace chorus::journal {
namespace {

namespace fs = std::filesystem;
using std::chrono::milliseconds;

// The lock file has a fixed size and is rewritten in place, which works on a full disk too.
constexpr size_t kFileBytes = 4096;
constexpr size_t kReasonBytes = 500;
constexpr milliseconds kRenewalInterval(1000);
constexpr milliseconds kLookInterval(100);
constexpr int kLeaseSeconds = 15;
constexpr std::chrono::seconds kTrustedAfterRenewal(5);
constexpr double kSecondsToLeave = 5;  // ranks outlive a killed launcher for a moment

std::string HostName() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), HOST_NAME_MAX);
  return name.data();
}

std::string BootId() {
  return std::string(StripSpace(ReadTextFile("/proc/sys/kernel/random/boot_id").value_or("")));
}

// The lock file's content. The fields are empty if the file is, as just after its creation.
struct Note {
  bool from_this_machine() const { return host == HostName() && boot == BootId(); }
  std::string holder() const {
    return host.empty() ? "an unknown process" : absl::StrCat("process ", pid, " on ", host);
  }
  RunEnding EndingOrDeath() const {
    return ending.value_or(RunEnding{kExitStopped, holder() + " was killed"});
  }

  std::string text;
  std::string host;
  std::string boot;
  std::string token;
  int64_t pid = 0;
  int64_t time = 0;
  bool by_flock = false;  // release 0.1.0 locks the file with flock()
  std::optional<RunEnding> ending;
};

absl::StatusOr<Note> ReadNote(File& file) {
  std::string text(kFileBytes, ' ');
  const ssize_t count = TEMP_FAILURE_RETRY(pread(file.descriptor(), text.data(), text.size(), 0));
  if (count < 0) return ErrnoError("read", file.name());
  text.resize(count);
  try {
    const Json json = ParseJson(text).value_or(Json());
    Note note{text,           json.at("host"), json.at("boot"),       json.at("token"),
              json.at("pid"), json.at("time"), !json.contains("lock")};
    if (const Json* code = FindMember(json, "exit_code")) {
      note.ending = {*code == kExitFailed ? kExitFailed : kExitStopped, json.at("reason")};
    }
    return note;
  } catch (const Json::exception&) {
    return Note{text};
  }
}

// NFS shows another client's writes only to a file that is opened afresh.
absl::StatusOr<Note> ReadNote(const fs::path& path) {
  ASSIGN_OR_RETURN(File file, File::Open(path, O_RDONLY));
  return ReadNote(file);
}

LockResult TryToHold(File& file, LockKind kind = LockKind::kExclusive) {
  if (ReadNote(file).value_or(Note()).by_flock) {
    if (flock(file.descriptor(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK)
      return LockResult::kBusy;
    flock(file.descriptor(), LOCK_UN);
  }
  return TryLock(file, kind);
}

LockResult WaitToHold(File& file) {
  for (const Stopwatch waited; waited.seconds() < kSecondsToLeave;
       std::this_thread::sleep_for(kLookInterval)) {
    if (const LockResult result = TryToHold(file); result != LockResult::kBusy) return result;
  }
  return LockResult::kBusy;
}

bool StillHasItsName(const File& file) {
  struct stat opened{};
  struct stat named{};
  return fstat(file.descriptor(), &opened) == 0 && stat(file.name().c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino;
}

absl::Status Busy(const Note& note, const fs::path& path) {
  return Invalid("another job is writing this output: ", note.holder(), " holds ", path.string());
}

// Waits until the holder releases the lock (false), or its lease expires and we remove it (true).
absl::StatusOr<bool> OutwaitLease(const fs::path& path, const Note& first, Console& console) {
  for (const Stopwatch waited; waited.seconds() < kLeaseSeconds;) {
    std::this_thread::sleep_for(kLookInterval);
    const absl::StatusOr<Note> note = ReadNote(path);
    if (absl::IsNotFound(note.status()) || (note.ok() && note->ending)) return false;
    RETURN_IF_ERROR(note.status());
    if (note->text != first.text) return Busy(*note, path);
    if (waited.seconds() > kSecondsToLeave) {
      console.Notice(absl::StrCat(first.holder(), " holds ", path.string(),
                                  "; it counts as dead after ", kLeaseSeconds,
                                  " s without a sign of life"));
    }
  }
  // A dead node's OS lock may persist, so the next holder must lock a new file.
  if (unlink(path.c_str()) != 0 && errno != ENOENT) return ErrnoError("remove", path.native());
  return true;
}

}  // namespace

Lock::Lock(File file, std::optional<RunEnding> found)
    : path_(file.name()),
      found_(std::move(found)),
      token_(absl::StrCat(absl::Hex(std::random_device()()), absl::Hex(std::random_device()()))),
      held_(std::move(file)) {}

// NOLINTNEXTLINE(bugprone-exception-escape): the note is always a JSON object
Lock::~Lock() { Release(found_); }

absl::StatusOr<std::unique_ptr<Lock>> Lock::Acquire(const fs::path& path, Console& console) {
  std::optional<RunEnding> found;
  bool contested = false;  // a job on another machine may be taking it at the same moment
  for (;;) {
    absl::StatusOr<File> file = File::Open(path, O_RDWR | O_CREAT | O_EXCL);
    const bool created = file.ok();
    if (absl::IsAlreadyExists(file.status())) {
      file = File::Open(path, O_RDWR | O_NOFOLLOW);
      if (absl::IsNotFound(file.status())) continue;
    }
    RETURN_IF_ERROR(file.status());
    const LockResult held = WaitToHold(*file);
    if (!StillHasItsName(*file)) continue;
    ASSIGN_OR_RETURN(const Note note, ReadNote(*file));
    if (!created) {
      found = note.EndingOrDeath();
      const bool lock_decides = note.from_this_machine() && held != LockResult::kUnsupported;
      if (lock_decides && held == LockResult::kBusy) return Busy(note, path);
      if (!lock_decides && !note.ending) {
        TryLock(*file, LockKind::kNone);  // unlock: the file's creator may be about to lock it
        ASSIGN_OR_RETURN(contested, OutwaitLease(path, note, console));
        if (!contested) found.reset();
        continue;
      }
      contested = !lock_decides;
    }

    std::unique_ptr<Lock> lock(new Lock(*std::move(file), found));
    if (absl::Status status = lock->Write(*lock->held_, std::nullopt); !status.ok()) {
      if (created) unlink(path.c_str());
      return status;
    }
    RETURN_IF_ERROR(lock->held_->Sync());
    if (contested) std::this_thread::sleep_for(kRenewalInterval);
    RETURN_IF_ERROR(lock->Renew(std::nullopt));
    lock->renewer_ = StartTicker(kRenewalInterval, [self = lock.get()] {
      const std::lock_guard guard(self->mutex_);
      self->Renew(std::nullopt).IgnoreError();  // Check reports a lasting failure
    });
    return lock;
  }
}

std::optional<LockState> Lock::Inspect(const fs::path& path) {
  absl::StatusOr<File> file = File::Open(path, O_RDONLY);
  if (!file.ok()) return std::nullopt;
  const Note note = ReadNote(*file).value_or(Note());
  const LockResult held = TryToHold(*file, LockKind::kShared);
  const bool lock_decides =
      note.host.empty() || (note.from_this_machine() && held != LockResult::kUnsupported);
  const bool lives =
      lock_decides ? held == LockResult::kBusy : note.time > std::time(nullptr) - kLeaseSeconds;
  if (lives && !note.ending) return LockState{note.holder()};
  return LockState{note.holder(), note.EndingOrDeath()};
}

absl::Status Lock::Write(File& file, const std::optional<RunEnding>& ending) {
  Json note = {{"host", HostName()}, {"boot", BootId()},           {"token", token_},
               {"pid", getpid()},    {"time", std::time(nullptr)}, {"renewals", renewals_++}};
  note["lock"] = "byte";
  if (ending) {
    note["exit_code"] = static_cast<int>(ending->code);
    note["reason"] = Abbreviate(ending->reason, kReasonBytes);
  }
  std::string text = DumpJson(note);
  text.resize(kFileBytes - 1, ' ');
  return file.Write(text + "\n");
}

absl::Status Lock::Renew(const std::optional<RunEnding>& ending) {
  if (!held_) return absl::FailedPreconditionError(path_ + " was released");
  const Clock::time_point start = Clock::now();
  absl::StatusOr<File> found = File::Open(path_, O_RDWR);
  // No job takes over within the lease, so a missing file was deleted by a user. Recreate it.
  if (absl::IsNotFound(found.status()) &&
      start - renewed_at_.load() < std::chrono::seconds(kLeaseSeconds)) {
    found = File::Open(path_, O_RDWR | O_CREAT | O_EXCL);
    if (found.ok()) {
      TryLock(*found);
      RETURN_IF_ERROR(Write(*found, ending));
      ASSIGN_OR_RETURN(held_, File::Duplicate(found->descriptor(), path_));
    }
  }
  ASSIGN_OR_RETURN(File file, Annotate(std::move(found), "this job has lost its lock"));
  ASSIGN_OR_RETURN(const Note note, ReadNote(file));
  if (note.token != token_) return Busy(note, path_);
  RETURN_IF_ERROR(Write(file, ending));
  renewed_at_ = start;
  return absl::OkStatus();
}

absl::Status Lock::Check() {
  if (Clock::now() - renewed_at_.load() < kTrustedAfterRenewal) return absl::OkStatus();
  const std::lock_guard guard(mutex_);
  return Renew(std::nullopt);
}

void Lock::Release(const std::optional<RunEnding>& ending) {
  const std::lock_guard guard(mutex_);
  if (!held_) return;
  if (ending) {
    Renew(ending).IgnoreError();  // on failure, the job will appear to have been killed
  } else if (ReadNote(path_).value_or(Note()).token == token_) {
    unlink(path_.c_str());
  }
  held_.reset();
  renewed_at_ = Clock::now() - kTrustedAfterRenewal;
}

}  // namespace chorus::journal
