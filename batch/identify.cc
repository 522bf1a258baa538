#include "batch/identify.h"

#include "batch/journal/fingerprints.h"
#include "batch/journal/weights_digest.h"
#include "batch/settings.h"
#include "util/status.h"

namespace chorus {

absl::StatusOr<journal::JobIdentity> IdentifyJob(const JobFacts& job, const JobFiles* files,
                                                 World& world) {
  const SessionSetup& setup = job.setup;
  const bool journaled = files != nullptr && files->resumable() != nullptr;
  const journal::JobIdentity* earlier = journaled ? files->earlier_job() : nullptr;
  journal::JobIdentity identity;
  std::string& stamp = identity.weights_stamp;
  const bool has_weights = !job.options.model.random_weights;
  if (journaled && has_weights) stamp = journal::StampWeights(setup.folder);
  const bool untouched = earlier != nullptr && !stamp.empty() && stamp == earlier->weights_stamp;
  bool reads_weights = journaled && has_weights && !untouched;
  RETURN_IF_ERROR(world.all().Broadcast(BytesOfValue(reads_weights), 0));
  Json weights = untouched ? earlier->fingerprint["weights"] : Json("random");
  if (reads_weights) {
    ASSIGN_OR_RETURN(weights, journal::DigestWeights(setup.folder, setup.config, world));
  }
  if (!journaled) return identity;

  ASSIGN_OR_RETURN(identity.fingerprint,
                   journal::FingerprintModel(job.options, setup.folder, setup.text));
  identity.fingerprint["weights"] = std::move(weights);
  identity.fingerprint["settings"] = SettingsFingerprint(job);
  identity.pins = journal::PinsOf(job.options.model, setup.folder, setup.text);
  return identity;
}

}  // namespace chorus
