#include "batch/hub_upload.h"

#include <set>

#include "absl/strings/match.h"
#include "batch/journal/run_record.h"
#include "data/output/dataset_card.h"
#include "data/output/repo_card.h"
#include "data/output_files.h"
#include "hub/remote_repo.h"
#include "util/file.h"
#include "util/status.h"

namespace chorus {
namespace {

// All empty for a repository that doesn't exist yet.
struct RepoState {
  hub::Listing files;
  RepoTexts texts;
  bool is_public = false;
};

// Bypasses the local Hub cache, as an upload must build on the latest commit.
absl::StatusOr<RepoState> ReadRepo(const JobOptions& options, hub::Patience patience) {
  ASSIGN_OR_RETURN(const hub::Settings settings, hub::ReadSettings());
  ASSIGN_OR_RETURN(const std::string token, hub::FindToken(options.model.token, settings));
  const HubRequest request{.repo_id = options.output.push_to_hub, .kind = RepoKind::kDataset};
  hub::RemoteRepo remote(request, settings, token);
  RepoState repo;
  const absl::StatusOr<std::string> commit = remote.ResolveRevision("main", patience);
  if (absl::IsNotFound(commit.status())) return repo;
  RETURN_IF_ERROR(commit.status());
  ASSIGN_OR_RETURN(repo.files, remote.List(*commit, "main", hub::Patience::kRetry));
  for (const char* name : {kCardFile, kInfosFile}) {
    if (!repo.files.contains(name)) continue;
    ASSIGN_OR_RETURN(repo.texts[name], Annotate(remote.ReadText(*commit, name), name));
  }
  if (options.output.private_repo.value_or(false)) {
    ASSIGN_OR_RETURN(repo.is_public, remote.IsPublic());
  }
  return repo;
}

absl::StatusOr<RepoTexts> PlanTexts(const OutputOptions& output, const RepoState& repo,
                                    const NewSplit& split) {
  if (repo.is_public) {
    return Invalid(output.push_to_hub, " exists and is public, in spite of --private; make it ",
                   "private in its settings, or upload to another repository");
  }
  return Annotate(AddSplit(repo.files, repo.texts, split),
                  "cannot add to the dataset " + output.push_to_hub);
}

// Prefers the folder's own card, which a user may have edited. A card from release 0.1.0 holds
// local paths, so that is generated afresh.
absl::StatusOr<Card> CardToUpload(const OutputFiles& files, const Json& record,
                                  const PathFlags& path_flags) {
  const std::filesystem::path path = files.output / kCardFile;
  ASSIGN_OR_RETURN(const std::string own, PathExists(path) ? ReadTextFile(path) : "");
  return Annotate(
      ParseCard(own.empty() || IsCardOfFirstRelease(own) ? MakeDatasetCard(record, path_flags)
                                                         : own),
      path.string());
}

// Release 0.1.0 named every split's shards data/train-*, so remote names come from the run record.
absl::StatusOr<NewSplit> GatherSplit(const OutputFiles& files, const journal::RunRecord& record,
                                     const PathFlags& path_flags, HfUpload& upload) {
  NewSplit split{.part = PartOfJob(record.json), .rows = record.totals.rows};
  RETURN_IF_ERROR(split.part.Check());
  const std::vector<std::string> shards = ListShards(files.output);
  if (shards.empty()) return Invalid(files.name, " has no shards");
  for (size_t i = 0; i < shards.size(); ++i) {
    ASSIGN_OR_RETURN(const File shard, File::OpenToRead(files.output / shards[i]));
    ASSIGN_OR_RETURN(const uint64_t bytes, shard.Size());
    split.bytes += bytes;
    upload.files[split.part.ShardPath(i, shards.size())] = shard.name();
  }
  upload.replaced = split.part.prefix() + "*";
  ASSIGN_OR_RETURN(split.columns, ColumnsOfShard(files.output / shards[0]));
  split.has_more_columns = split.columns.empty();
  ASSIGN_OR_RETURN(split.card, CardToUpload(files, record.json, path_flags));
  return split;
}

// Another job may have uploaded its split during our upload, and `hf` cannot make a commit
// conditional on its parent. Our card then overwrote the one listing that split, so add it back.
absl::Status RestoreOthersSplits(const JobOptions& options, RepoState before,
                                 const DatasetPart& ours, HfUpload upload, UploadTick tick) {
  upload.files.clear();
  upload.replaced.clear();
  for (;;) {
    ASSIGN_OR_RETURN(RepoState now, ReadRepo(options, hub::Patience::kRetry));
    if (now.texts != upload.texts) return absl::OkStatus();  // a later upload will repair it
    std::set<DatasetPart> arrived;
    for (const auto& [name, file] : now.files) {
      const std::optional<DatasetPart> part = DatasetPart::OfShard(name);
      const bool known = before.files.contains(name) && before.files.at(name) == file;
      if (part && !known && part->prefix() != ours.prefix()) arrived.insert(*part);
    }
    for (const DatasetPart& part : arrived) {
      ASSIGN_OR_RETURN(upload.texts,
                       AddSplit(now.files, upload.texts, {.part = part, .has_more_columns = true}));
    }
    if (upload.texts == now.texts) return absl::OkStatus();
    RETURN_IF_ERROR(RunHfUpload(upload, tick));
    before = std::move(now);
  }
}

absl::Status UploadSplit(const JobOptions& options, const OutputFiles& files,
                         const journal::RunRecord& record, UploadTick tick) {
  const OutputOptions& output = options.output;
  HfUpload upload{output.push_to_hub, output.private_repo.value_or(true), options.model.token};
  ASSIGN_OR_RETURN(const NewSplit split,
                   GatherSplit(files, record, options.flags.path_flags, upload));
  ASSIGN_OR_RETURN(RepoState repo, ReadRepo(options, hub::Patience::kRetry));
  ASSIGN_OR_RETURN(upload.texts, PlanTexts(output, repo, split));
  RETURN_IF_ERROR(RunHfUpload(upload, tick));
  return RestoreOthersSplits(options, std::move(repo), split.part, std::move(upload), tick);
}

bool IsUploaded(const Json& record, const std::string& repo) {
  return record.value("push_to_hub", Json()) == UploadRecord(repo, "done");
}

absl::Status UploadOnce(const JobOptions& options, Console& console, UploadTick tick) {
  const std::string& repo = options.output.push_to_hub;
  const OutputFiles files(options.output.path);
  ASSIGN_OR_RETURN(journal::RunRecord record, journal::ReadRunRecord(files.record));
  if (IsUploaded(record.json, repo)) return absl::OkStatus();
  const auto note = [&](std::string_view state) {
    record.json["push_to_hub"] = UploadRecord(repo, state);
    // Errors are ignored, as the folder may be read-only.
    journal::WriteRunRecord(files.record, record.json).IgnoreError();
  };
  note("pending");
  console.Line(absl::StrCat("uploading ", files.name, " to the dataset ", repo));
  absl::Status status = UploadSplit(options, files, record, tick);
  if (!absl::IsCancelled(status)) note(status.ok() ? "done" : "failed");
  return status;
}

}  // namespace

absl::Status CheckUpload(const JobOptions& options) {
  const OutputOptions& output = options.output;
  const OutputFiles files(output.path);
  const bool to_folder = IsFileOutput(output.path) && files.format == OutputFormat::kDataset;
  const DatasetPart part(options.input.subset, options.input.split);
  if (to_folder) RETURN_IF_ERROR(part.Check());
  if (output.push_to_hub.empty()) return absl::OkStatus();
  if (!LooksLikeHubId(output.push_to_hub) || !absl::StrContains(output.push_to_hub, '/'))
    return Invalid("--push-to-hub takes a Hub id, which has the form owner/name");
  if (!to_folder)
    return Invalid("--push-to-hub uploads a dataset folder; give one as OUTPUT, such as out/");
  if (!HasHfCommand()) {
    return Invalid(
        "--push-to-hub needs the Hub's hf command on PATH; it comes with huggingface_hub");
  }
  ASSIGN_OR_RETURN(const hub::Settings settings, hub::ReadSettings());
  if (settings.offline) return Invalid("--push-to-hub cannot work while HF_HUB_OFFLINE is set");
  ASSIGN_OR_RETURN(const std::string token, hub::FindToken(options.model.token, settings));
  if (token.empty())
    return Invalid(
        "--push-to-hub needs a token that may write; set HF_TOKEN, or run hf auth login");

  const Json record = ReadJsonObject(files.record).value_or(Json::object());
  if (!output.overwrite && IsUploaded(record, output.push_to_hub)) return absl::OkStatus();
  // A Hub that is unreachable now may be back by the job's end, so that is no error.
  const absl::StatusOr<RepoState> repo = ReadRepo(options, hub::Patience::kOneQuickTry);
  if (!repo.ok()) return absl::OkStatus();
  return PlanTexts(output, *repo,
                   {.part = part, .columns = {output.column}, .has_more_columns = true})
      .status();
}

ExitCode Upload(const JobOptions& options, Console& console, UploadTick tick) {
  const absl::Status status = UploadOnce(options, console, tick);
  if (status.ok()) return kExitComplete;
  console.Error(absl::StrCat("the upload failed: ", status.message(), ". ", options.output.path,
                             " is whole. To try again, run the same command",
                             options.output.overwrite ? " without --overwrite" : ""));
  return absl::IsCancelled(status) ? kExitStopped : kExitFailed;
}

}  // namespace chorus
