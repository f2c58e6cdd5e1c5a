// cuBLAS and cuBLASLt, as libtorch calls them. Their headers are in a wheel of 400 MB, so the few
// types and numbers that matter are declared here.

#include <library_types.h>
#include <string.h>

#include <algorithm>

#include "capture.h"

using namespace stand_in;

namespace {

using Status = int;
constexpr Status kSuccess = 0;
constexpr int kNotTransposed = 0, kPointersOnHost = 0;
// CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION.
constexpr int kFullPrecisionSums = 16;
// CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT and CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK.
constexpr int kBatchCount = 5, kReductionSchemes = 3;
// The schemes that add up a split product in the output's type: in place, and apart.
constexpr uint32_t kNarrowSchemes = 1 | 4;

struct Handle {
  cudaStream_t stream = nullptr;
  int math_mode = 0, pointer_mode = kPointersOnHost;
};

struct Layout {
  cudaDataType type;
  uint64_t rows, columns;
  int32_t batch;
};

struct Preference {
  uint32_t schemes = ~0u;
};

// cublasLtMatmulHeuristicResult_t, with the preference kept where the algorithm would be.
struct Heuristic {
  Preference algorithm;
  char rest[92];
};

Status multiply(cudaStream_t stream, cudaDataType output, bool may_narrow, uint64_t batch, uint64_t m,
                uint64_t n, uint64_t k) {
  bool is_half = output == CUDA_R_16BF || output == CUDA_R_16F;
  std::string name = std::to_string(batch) + " of " + std::to_string(m) + " x " + std::to_string(n) +
                     " x " + std::to_string(k) + (is_half ? " in 16 bits" : "") +
                     (is_half && may_narrow ? ", perhaps summed so" : "");
  return queue(stream_of(stream), {"product", name, 2 * batch * m * n * k}), kSuccess;
}

struct Shape {
  int turn_a, turn_b, m, n, k, lda, ldb, ldc;
};

Status gemm(Handle* handle, Shape shape, cudaDataType output, int batch = 1) {
  auto [turn_a, turn_b, m, n, k, lda, ldb, ldc] = shape;
  if (lda < std::max(1, turn_a == kNotTransposed ? m : k) ||
      ldb < std::max(1, turn_b == kNotTransposed ? k : n) || ldc < std::max(1, m)) {
    broken("a product's leading dimension is too small");
  }
  return multiply(handle->stream, output, !(handle->math_mode & kFullPrecisionSums), batch, m, n, k);
}

Status gemv(Handle* handle, int rows, int columns) {
  return multiply(handle->stream, CUDA_R_32F, false, 1, rows, 1, columns);
}

Status dot(Handle* handle, int length) {
  gemv(handle, 1, length);
  if (handle->pointer_mode == kPointersOnHost) synchronize(stream_of(handle->stream), "cublasDot");
  return kSuccess;
}

}  // namespace

extern "C" {

using Any = const void*;

// The real one allocates.
Status cublasCreate_v2(Handle** handle) {
  Lock lock;
  return check_safe(__func__), *handle = new Handle, kSuccess;
}

Status cublasDestroy_v2(Handle* handle) { return delete handle, kSuccess; }
Status cublasSetStream_v2(Handle* handle, cudaStream_t stream) { return handle->stream = stream, kSuccess; }
Status cublasSetWorkspace_v2(Handle*, void*, size_t) { return kSuccess; }
Status cublasSetMathMode(Handle* handle, int mode) { return handle->math_mode = mode, kSuccess; }
Status cublasGetMathMode(Handle* handle, int* mode) { return *mode = handle->math_mode, kSuccess; }
Status cublasSetPointerMode_v2(Handle* handle, int mode) { return handle->pointer_mode = mode, kSuccess; }
Status cublasGetPointerMode_v2(Handle* handle, int* mode) { return *mode = handle->pointer_mode, kSuccess; }

#define NHOP_PRODUCTS(letter, type)                                                                  \
  Status cublas##letter##gemm_v2(Handle* handle, int turn_a, int turn_b, int m, int n, int k, Any,   \
                                 Any, int lda, Any, int ldb, Any, Any, int ldc) {                    \
    return gemm(handle, {turn_a, turn_b, m, n, k, lda, ldb, ldc}, type);                             \
  }                                                                                                  \
  Status cublas##letter##gemmStridedBatched(Handle* handle, int turn_a, int turn_b, int m, int n,    \
                                            int k, Any, Any, int lda, int64_t, Any, int ldb,         \
                                            int64_t, Any, Any, int ldc, int64_t, int batch) {        \
    return gemm(handle, {turn_a, turn_b, m, n, k, lda, ldb, ldc}, type, batch);                      \
  }                                                                                                  \
  Status cublas##letter##gemv_v2(Handle* handle, int, int m, int n, Any, Any, int, Any, int, Any,    \
                                 Any, int) {                                                         \
    return gemv(handle, m, n);                                                                       \
  }                                                                                                  \
  Status cublas##letter##dot_v2(Handle* handle, int n, Any, int, Any, int, Any) { return dot(handle, n); }

NHOP_PRODUCTS(S, CUDA_R_32F)
NHOP_PRODUCTS(D, CUDA_R_64F)

Status cublasDotEx(Handle* handle, int n, Any, int, int, Any, int, int, Any, int, int) {
  return dot(handle, n);
}

Status cublasSgemmEx(Handle* handle, int turn_a, int turn_b, int m, int n, int k, Any, Any, int,
                     int lda, Any, int, int ldb, Any, Any, cudaDataType output, int ldc) {
  return gemm(handle, {turn_a, turn_b, m, n, k, lda, ldb, ldc}, output);
}

Status cublasGemmEx(Handle* handle, int turn_a, int turn_b, int m, int n, int k, Any, Any, int, int lda,
                    Any, int, int ldb, Any, Any, cudaDataType output, int ldc, int, int) {
  return gemm(handle, {turn_a, turn_b, m, n, k, lda, ldb, ldc}, output);
}

Status cublasGemmStridedBatchedEx(Handle* handle, int turn_a, int turn_b, int m, int n, int k, Any, Any,
                                  int, int lda, int64_t, Any, int, int ldb, int64_t, Any, Any,
                                  cudaDataType output, int ldc, int64_t, int batch, int, int) {
  return gemm(handle, {turn_a, turn_b, m, n, k, lda, ldb, ldc}, output, batch);
}

size_t cublasLtGetVersion() { return 130100; }

// Nothing in a description changes the size of the product.
Status cublasLtMatmulDescCreate(char** description, int, int) { return *description = new char, kSuccess; }
Status cublasLtMatmulDescDestroy(char* description) { return delete description, kSuccess; }
Status cublasLtMatmulDescSetAttribute(char*, int, Any, size_t) { return kSuccess; }

Status cublasLtMatrixLayoutCreate(Layout** layout, cudaDataType type, uint64_t rows, uint64_t columns,
                                  int64_t) {
  return *layout = new Layout{type, rows, columns, 1}, kSuccess;
}

Status cublasLtMatrixLayoutDestroy(Layout* layout) { return delete layout, kSuccess; }

Status cublasLtMatrixLayoutSetAttribute(Layout* layout, int which, Any value, size_t) {
  if (which == kBatchCount) memcpy(&layout->batch, value, sizeof layout->batch);
  return kSuccess;
}

Status cublasLtMatmulPreferenceCreate(Preference** preference) {
  return *preference = new Preference, kSuccess;
}

Status cublasLtMatmulPreferenceDestroy(Preference* preference) { return delete preference, kSuccess; }

Status cublasLtMatmulPreferenceSetAttribute(Preference* preference, int which, Any value, size_t) {
  if (which == kReductionSchemes) memcpy(&preference->schemes, value, sizeof preference->schemes);
  return kSuccess;
}

Status cublasLtMatmulAlgoGetHeuristic(Any, Any, Any, Any, Any, Any, const Preference* preference, int,
                                      Heuristic* results, int* count) {
  return results[0] = {*preference, {}}, *count = 1, kSuccess;
}

Status cublasLtMatmul(Any, Any, Any, Any, const Layout* a, Any, Any, Any, Any, Any, Any, const Layout* d,
                      const Preference* algorithm, Any, size_t, cudaStream_t stream) {
  bool may_narrow = !algorithm || algorithm->schemes & kNarrowSchemes;
  uint64_t k = a->rows * a->columns / std::max<uint64_t>(d->rows, 1);
  return multiply(stream, d->type, may_narrow, d->batch, d->rows, d->columns, k);
}

}  // extern "C"
