//! The emulator runs good kernels rightly and catches bad ones, so that other tests can rely on it.

use std::collections::BTreeSet;

use nhop_cuda::{Arg, Emulation, Gpu, Grid, Program, Stream, args};

static PROGRAM: Program = Program::new(
    "emulator-test",
    &["
    KERNEL total(const u32* values, u32* sum) {
      __shared__ u32 warps[BLOCK / WARP];
      u32 partial = warp_sum(values[thread_index()]);
      if (lane_index() == 0) warps[threadIdx.x / WARP] = partial;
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

    KERNEL last_block(u32* values, u32* sum) { *sum = blockIdx.x; }
    KERNEL last_warp(u32* values, u32* sum) { *sum = threadIdx.x / WARP; }
    KERNEL last_lane(u32* values, u32* sum) { *sum = lane_index(); }
    // Right as long as the warps keep in step, which nothing makes them do.
    KERNEL no_barrier(u32* values, u32* sum) {
      if (threadIdx.x == 0) values[thread_index()] = 1;
      __syncwarp();
      if (threadIdx.x == BLOCK - 1) atomicAdd(sum, values[blockIdx.x * BLOCK]);
    }
"],
);

fn emulated(seed: u32) -> Stream {
    let mut emulation = Emulation::default();
    emulation.seed = seed;
    Gpu::emulate(emulation).new_stream().unwrap()
}

fn run(kernel: &'static str) -> Result<u32, String> {
    run_on(&emulated(0), kernel)
}

fn run_on(stream: &Stream, kernel: &'static str) -> Result<u32, String> {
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
        ("before_the_start", "read 4 bytes out of bounds"),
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
fn a_race_gives_other_results_in_other_launches_and_with_other_seeds() {
    let launches = |kernel| {
        let stream = emulated(0);
        Vec::from_iter((0..16).map(|_| run_on(&stream, kernel).unwrap()))
    };
    let seeds = |kernel| (0..16).map(move |seed| run_on(&emulated(seed), kernel).unwrap());
    for kernel in ["last_block", "last_warp", "last_lane", "no_barrier"] {
        assert!(BTreeSet::from_iter(launches(kernel)).len() > 1, "{kernel}");
        assert!(BTreeSet::from_iter(seeds(kernel)).len() > 1, "{kernel}");
        assert_eq!(launches(kernel), launches(kernel), "a seed must repeat its orders");
    }
    assert!(seeds("total").chain(launches("total")).all(|sum| sum == 511 * 512 / 2));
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
