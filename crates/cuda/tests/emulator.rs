//! The emulator runs good kernels rightly and catches bad ones, so that other tests can rely on it.

use nhop_cuda::{Arg, Emulation, Gpu, Grid, Program, args};

static PROGRAM: Program = Program::new(
    "emulator-test",
    &["
    KERNEL total(const u32* values, u32* sum) {
      __shared__ u32 warps[BLOCK / WARP];
      u32 own = warp_sum(values[thread_index()]);
      if (lane_index() == 0) warps[threadIdx.x / WARP] = own;
      __syncthreads();
      if (threadIdx.x < BLOCK / WARP) atomicAdd(sum, warps[threadIdx.x]);
    }
    KERNEL past_the_end(u32* values, u32* sum) { values[thread_index() + 1] = 0; }
    KERNEL before_the_start(u32* values, u32* sum) { *sum = values[(long)threadIdx.x - 1]; }
    KERNEL misaligned(u32* values, u32* sum) { *sum = *(u64*)(values + 1); }
    KERNEL past_shared(u32* values, u32* sum) {
      __shared__ u32 few[4];
      few[threadIdx.x] = 1;
      *sum = few[0];
    }
    KERNEL split_barrier(u32* values, u32* sum) { if (threadIdx.x < 100) __syncthreads(); }
    KERNEL split_warp(u32* values, u32* sum) { if (lane_index() < 5) *sum = warp_sum(1u); }
    KERNEL other_type(u32* values, float sum) {}
"],
);

fn run(kernel: &'static str) -> Result<u32, String> {
    let stream = Gpu::emulate(Emulation::default()).new_stream().unwrap();
    let (values, sum) =
        (stream.upload(&Vec::from_iter(0..512u32)).unwrap(), stream.upload(&[0u32]).unwrap());
    let arguments: &[Arg] = args![values.span(), sum.span()];
    // SAFETY: the emulator stops a kernel before it leaves its arguments.
    unsafe { stream.launch(&PROGRAM, kernel, Grid::threads(512), arguments) }
        .map_err(|error| error.to_string())?;
    Ok(stream.download(&sum).unwrap()[0])
}

#[test]
fn faults_are_caught_and_leave_the_emulator_working() {
    for (kernel, fault) in [
        ("past_the_end", "thread 255 of block 1 wrote 4 bytes out of bounds"),
        ("before_the_start", "thread 0 of block 1 read 4 bytes out of bounds"),
        ("misaligned", "misaligned"),
        ("past_shared", "past an array"),
        ("split_barrier", "never come"),
        ("split_warp", "never come"),
        ("other_type", "argument 1 has the wrong type"),
    ] {
        let message = run(kernel).unwrap_err();
        assert!(message.contains(fault), "{message}");
        assert_eq!(run("total"), Ok(511 * 512 / 2));
    }
}

#[test]
fn work_on_another_stream_is_seen_only_after_a_wait() {
    let gpu = Gpu::emulate(Emulation::default());
    let (writer, reader) = (gpu.new_stream().unwrap(), gpu.new_stream().unwrap());
    let buffer = reader.upload(&[1u8]).unwrap();
    writer.fill(&buffer, 2).unwrap();
    assert_eq!(reader.download::<u8>(&buffer).unwrap(), [1]);
    reader.wait(&writer.record().unwrap()).unwrap();
    assert_eq!(reader.download::<u8>(&buffer).unwrap(), [2]);
}
