// The part of CUDA C++ that nhop's kernels use, for a host compiler.

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
// Blocks run one after another, so they can share one copy.
#define __shared__ static
#define threadIdx emulator::thread
#define blockIdx emulator::block
#define gridDim emulator::grid

#define expf __builtin_expf
#define expm1f __builtin_expm1f
#define log1pf __builtin_log1pf
#define asinhf __builtin_asinhf
#define sqrtf __builtin_sqrtf
#define fabsf __builtin_fabsf
#define fmaxf __builtin_fmaxf
#define fminf __builtin_fminf
#define __popc __builtin_popcount
#define __clz __builtin_clz
#define __fmul_rn(a, b) ((a) * (b))
#define __fadd_rn(a, b) ((a) + (b))

namespace emulator {

template <class To, class From>
inline To reinterpret(From from) {
  To to{};
  __builtin_memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

template <class T>
inline T shuffle(unsigned mask, T value, unsigned lane) {
  return reinterpret<T>(exchange(mask, reinterpret<uint64_t>(value))[lane % 32]);
}

template <class T> constexpr char kind = '?';
template <class T> constexpr char kind<T*> = 'p';
template <> constexpr char kind<unsigned> = 'i';
template <> constexpr char kind<unsigned long long> = 'l';
template <> constexpr char kind<float> = 'f';

template <size_t... Indices>
struct Sequence {};

template <auto Kernel, class... Parameters, size_t... Indices>
inline const char* enter(void (*)(Parameters...), Sequence<Indices...>, unsigned blocks,
                         const Argument* arguments, size_t count) {
  static const char kinds[] = {kind<Parameters>..., 0};
  auto body = [](const Argument* given) { Kernel(reinterpret<Parameters>(given[Indices].bits)...); };
  return launch(body, kinds, blocks, arguments, count);
}

template <class... Parameters>
Sequence<__integer_pack(sizeof...(Parameters))...> indices_of(void (*)(Parameters...));

}  // namespace emulator

#define NHOP_ENTRANCE(kernel)                                                                  \
  extern "C" const char* nhop_enter_##kernel(unsigned blocks, const emulator::Argument* given, \
                                             size_t count) {                                   \
    decltype(emulator::indices_of(kernel)) indices;                                            \
    return emulator::enter<kernel>(kernel, indices, blocks, given, count);                     \
  }

inline void __syncthreads() { emulator::barrier(); }
inline void __syncwarp(unsigned mask = ~0u) { emulator::exchange(mask, 0); }

template <class T>
inline T __shfl_sync(unsigned mask, T value, int lane) {
  return emulator::shuffle(mask, value, lane);
}

template <class T>
inline T __shfl_xor_sync(unsigned mask, T value, int gap) {
  return emulator::shuffle(mask, value, threadIdx.x ^ gap);
}

template <class T>
inline T __shfl_up_sync(unsigned mask, T value, unsigned gap) {
  return emulator::shuffle(mask, value, threadIdx.x - (threadIdx.x % 32 >= gap ? gap : 0));
}

inline unsigned __ballot_sync(unsigned mask, int vote) {
  const uint64_t* votes = emulator::exchange(mask, vote != 0);
  unsigned result = 0;
  for (unsigned lane = 0; lane < 32; lane++) result |= unsigned(votes[lane] & 1) << lane;
  return result & mask;
}

inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }

// Threads switch only at barriers and warp operations, so these need no lock.
template <class T>
inline T atomicExch(T* target, T value) {
  T old = *target;
  *target = value;
  return old;
}
template <class T> inline T min(T a, T b) { return b < a ? b : a; }
template <class T> inline T max(T a, T b) { return a < b ? b : a; }
template <class T> inline T atomicAdd(T* target, T value) { return atomicExch(target, *target + value); }
template <class T> inline T atomicMin(T* target, T value) { return atomicExch(target, min(*target, value)); }
template <class T> inline T atomicMax(T* target, T value) { return atomicExch(target, max(*target, value)); }

inline float __uint_as_float(unsigned bits) { return emulator::reinterpret<float>(bits); }
inline double __longlong_as_double(long long bits) { return emulator::reinterpret<double>(bits); }
inline unsigned __float_as_uint(float value) { return emulator::reinterpret<unsigned>(value); }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}
