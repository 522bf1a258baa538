#include "tests/emulator/libraries/cublaslt_objects.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <format>

#include "tests/emulator/libraries/handle_table.h"
#include "tests/emulator/stand_in.h"

namespace chorus::emulator::cublaslt {
namespace {

// Never destroyed, as a caller's own static objects may outlive this library's.
auto& contexts = *new HandleTable<cublasLtHandle_t, Context>("cublasLtHandle_t");
auto& operations = *new HandleTable<cublasLtMatmulDesc_t, Operation>("cublasLtMatmulDesc_t");
auto& layouts = *new HandleTable<cublasLtMatrixLayout_t, Layout>("cublasLtMatrixLayout_t");
auto& preferences =
    *new HandleTable<cublasLtMatmulPreference_t, Preference>("cublasLtMatmulPreference_t");

template <typename Handle, typename Object>
cublasStatus_t Create(HandleTable<Handle, Object>& table, Handle* handle, Object object) {
  if (!handle) return Refuse(CUBLAS_STATUS_INVALID_VALUE, "there is nowhere to put the handle");
  *handle = table.Add(object);
  return CUBLAS_STATUS_SUCCESS;
}

template <typename Handle, typename Object>
cublasStatus_t Destroy(HandleTable<Handle, Object>& table, Handle handle) {
  if (handle) table.Remove(handle);
  return CUBLAS_STATUS_SUCCESS;
}

// The fields have the types that cublasLt.h gives for their attributes.
template <typename Field>
cublasStatus_t Set(Field& field, const void* value, size_t bytes) {
  if (!value) return Refuse(CUBLAS_STATUS_INVALID_VALUE, "the attribute's buffer is null");
  if (bytes != sizeof(Field)) {
    return Refuse(CUBLAS_STATUS_INVALID_VALUE,
                  std::format("the attribute has {} bytes, not {}", sizeof(Field), bytes));
  }
  std::memcpy(static_cast<void*>(&field), value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

struct StatusText {
  const char* name;
  const char* meaning;
};

StatusText TextOf(cublasStatus_t status) {
  switch (status) {
    case CUBLAS_STATUS_SUCCESS:
      return {"CUBLAS_STATUS_SUCCESS", "success"};
    case CUBLAS_STATUS_NOT_INITIALIZED:
      return {"CUBLAS_STATUS_NOT_INITIALIZED", "no handle or no device"};
    case CUBLAS_STATUS_INVALID_VALUE:
      return {"CUBLAS_STATUS_INVALID_VALUE", "an argument is invalid"};
    case CUBLAS_STATUS_EXECUTION_FAILED:
      return {"CUBLAS_STATUS_EXECUTION_FAILED", "the launch failed"};
    case CUBLAS_STATUS_NOT_SUPPORTED:
      return {"CUBLAS_STATUS_NOT_SUPPORTED", "the operation is not supported"};
    default:
      return {"unrecognized status", "a status that the stand-in never returns"};
  }
}

}  // namespace

Context Get(cublasLtHandle_t handle) { return *contexts.Get(handle); }
Operation Get(cublasLtMatmulDesc_t handle) { return *operations.Get(handle); }
Layout Get(cublasLtMatrixLayout_t handle) { return *layouts.Get(handle); }
Preference Get(cublasLtMatmulPreference_t handle) { return *preferences.Get(handle); }

cublasStatus_t Refuse(cublasStatus_t status, std::string_view reason) {
  std::fputs(std::format("emulator: {}: {}\n", TextOf(status).name, reason).c_str(), stderr);
  return status;
}

void Unimplemented(std::string_view feature) {
  Fault(std::format("the cuBLASLt stand-in does not implement {}", feature));
}

extern "C" {

size_t cublasLtGetVersion() {
  const char* claimed = std::getenv("CHORUS_EMULATOR_CUBLASLT_VERSION");
  return claimed != nullptr ? std::strtoul(claimed, nullptr, 10) : CUBLAS_VERSION;
}

const char* cublasLtGetStatusName(cublasStatus_t status) { return TextOf(status).name; }
const char* cublasLtGetStatusString(cublasStatus_t status) { return TextOf(status).meaning; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  Context context;
  if (cudaGetDevice(&context.device) != cudaSuccess) return CUBLAS_STATUS_NOT_INITIALIZED;
  return Create(contexts, handle, context);
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  if (!handle) return Refuse(CUBLAS_STATUS_NOT_INITIALIZED, "the handle is null");
  return Destroy(contexts, handle);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* handle,
                                        cublasComputeType_t compute_type,
                                        cudaDataType_t scale_type) {
  return Create(operations, handle, {.compute_type = compute_type, .scale_type = scale_type});
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t handle) {
  return Destroy(operations, handle);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  Operation& operation = *operations.Get(handle);
  switch (attribute) {
    case CUBLASLT_MATMUL_DESC_COMPUTE_TYPE:
      return Set(operation.compute_type, value, bytes);
    case CUBLASLT_MATMUL_DESC_SCALE_TYPE:
      return Set(operation.scale_type, value, bytes);
    case CUBLASLT_MATMUL_DESC_POINTER_MODE:
      return Set(operation.pointer_mode, value, bytes);
    case CUBLASLT_MATMUL_DESC_TRANSA:
      return Set(operation.transform_a, value, bytes);
    case CUBLASLT_MATMUL_DESC_TRANSB:
      return Set(operation.transform_b, value, bytes);
    case CUBLASLT_MATMUL_DESC_TRANSC:
      return Set(operation.transform_c, value, bytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE:
      return Set(operation.epilogue, value, bytes);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER:
      return Set(operation.bias, value, bytes);
    case CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE:
      return Set(operation.bias_type, value, bytes);
    case CUBLASLT_MATMUL_DESC_A_SCALE_POINTER:
      return Set(operation.scales[0], value, bytes);
    case CUBLASLT_MATMUL_DESC_B_SCALE_POINTER:
      return Set(operation.scales[1], value, bytes);
#if CUBLAS_VERSION >= 120900
      static_assert(kOuterVectorScales == CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F &&
                    kScalesOf128 == CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F);
    case CUBLASLT_MATMUL_DESC_A_SCALE_MODE:
      return Set(operation.scale_modes[0], value, bytes);
    case CUBLASLT_MATMUL_DESC_B_SCALE_MODE:
      return Set(operation.scale_modes[1], value, bytes);
#endif
    default:
      Unimplemented(std::format("matmul attribute {}", static_cast<int>(attribute)));
  }
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* handle, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  return Create(layouts, handle, {static_cast<uint32_t>(type), rows, columns, leading});
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t handle) {
  return Destroy(layouts, handle);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void* value, size_t bytes) {
  Layout& layout = *layouts.Get(handle);
  switch (attribute) {
    case CUBLASLT_MATRIX_LAYOUT_TYPE:
      return Set(layout.type, value, bytes);
    case CUBLASLT_MATRIX_LAYOUT_ORDER:
      return Set(layout.order, value, bytes);
    case CUBLASLT_MATRIX_LAYOUT_ROWS:
      return Set(layout.rows, value, bytes);
    case CUBLASLT_MATRIX_LAYOUT_COLS:
      return Set(layout.columns, value, bytes);
    case CUBLASLT_MATRIX_LAYOUT_LD:
      return Set(layout.leading, value, bytes);
    case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT:
      return Set(layout.batch_count, value, bytes);
    default:
      Unimplemented(std::format("layout attribute {}", static_cast<int>(attribute)));
  }
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* handle) {
  return Create(preferences, handle, {});
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t handle) {
  return Destroy(preferences, handle);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t bytes) {
  Preference& preference = *preferences.Get(handle);
  switch (attribute) {
    case CUBLASLT_MATMUL_PREF_SEARCH_MODE:
      return Set(preference.search_mode, value, bytes);
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES:
      return Set(preference.workspace_bytes, value, bytes);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK:
      return Set(preference.reduction_mask, value, bytes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES:
      return Set(preference.alignments[attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES],
                 value, bytes);
    default:
      Unimplemented(std::format("preference attribute {}", static_cast<int>(attribute)));
  }
}

}  // extern "C"

}  // namespace chorus::emulator::cublaslt
