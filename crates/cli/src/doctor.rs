//! `nhop doctor`: what this machine has, and the remedy for what it lacks.

use std::fs;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use nhop_cuda::{CudaError, Gpu, nvrtc};
use nhop_models::Accelerator;
use nhop_torch::cuda;
use nhop_torch::tch::{Kind, Tensor};
use serde::Serialize;

use crate::output;

/// NCCL falls back on `/dev/shm` between GPUs that cannot reach each other.
const LEAST_DEV_SHM: ByteSize = ByteSize::gib(1);

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    /// Missing, but this machine does not need it.
    Absent,
    Wrong,
}

#[derive(Serialize)]
struct Check {
    name: String,
    status: Status,
    detail: String,
}

fn check(name: impl Into<String>, needed: bool, outcome: Result<String>) -> Check {
    let (status, detail) = match outcome {
        Ok(detail) => (Status::Ok, detail),
        Err(error) => (if needed { Status::Wrong } else { Status::Absent }, format!("{error:#}")),
    };
    Check { name: name.into(), status, detail }
}

fn libtorch() -> Result<String> {
    let folder = cuda::libtorch_folder();
    nhop_link::check(&folder.join(".."))?;
    Ok(format!("{} in {}", nhop_link::TORCH_VERSION, folder.display()))
}

fn cpu() -> Result<String> {
    let (cores, set) = (nhop_launch::threads_per_rank(1), nhop_models::instruction_set());
    let bf16 = if nhop_models::supports_bf16() {
        "with bf16"
    } else {
        "without bf16, so --precision bf16 computes in f32"
    };
    ensure!(
        set != "portable",
        "{cores} cores without AVX2: training on this CPU works, but slowly; use a GPU or a newer CPU"
    );
    Ok(format!("{cores} cores, {set}, {bf16}"))
}

/// Ranks share data through anonymous files, which only the machine's memory limits.
fn shared_memory() -> Result<String> {
    let mut probe = nhop_shm::Array::from(vec![0u8; 4096]);
    let attached = probe.share().and_then(|handle| nhop_shm::Array::<u8>::attach(&handle));
    attached.context("--ranks cannot share data; allow memfd_create and mount /proc")?;
    let memory = fs::read_to_string("/proc/meminfo")?;
    let free = memory
        .split("MemAvailable:")
        .nth(1)
        .and_then(|rest| rest.split_whitespace().next()?.parse().ok());
    Ok(format!(
        "works; {} available",
        ByteSize::kib(free.context("/proc/meminfo lacks MemAvailable")?)
    ))
}

fn dev_shm() -> Result<String> {
    let space = rustix::fs::statvfs("/dev/shm").context("NCCL needs it; mount a tmpfs there")?;
    let free = ByteSize::b(space.f_bavail * space.f_frsize);
    ensure!(
        free >= LEAST_DEV_SHM,
        "only {free} free, which NCCL may exhaust; start the container with --shm-size=1g"
    );
    Ok(format!("{free} free"))
}

/// Compiles the kernels for the GPU, and has libtorch compute on it.
fn gpu(index: usize) -> Result<String> {
    let gpu = Accelerator::open(index)?;
    let info = gpu.gpu().info()?;
    ensure!(
        info.architecture >= 75,
        "{} is older than CUDA 13 supports; use a Turing GPU or later",
        info.name
    );
    if !gpu.gpu().is_emulated() {
        nvrtc::compile(&nhop_train::PROGRAM, info.architecture)?;
    }
    let ones = Tensor::f_ones([8, 8], (Kind::Float, gpu.device()))?;
    ensure!(
        ones.f_mm(&ones)?.f_double_value(&[0, 0])? == 8.0,
        "it computes wrongly; check it with nvidia-smi"
    );
    let [free, total] = [info.free_bytes, info.total_bytes].map(|bytes| ByteSize::b(bytes as u64));
    Ok(format!("{}, sm_{}, {free} of {total} free", info.name, info.architecture))
}

/// Prints, as JSON, what each kernel takes of a multiprocessor on each checked architecture.
pub fn report_kernels() -> Result<()> {
    nvrtc::prefer_folder(&cuda::wheel_folder("cu13"));
    let mut report = Vec::new();
    for program in [&nhop_sampler::cuda::PROGRAM, &nhop_models::PROGRAM, &nhop_train::PROGRAM] {
        for architecture in nvrtc::CHECKED_ARCHITECTURES {
            report.extend(nvrtc::resources(program, architecture)?.iter().map(|kernel| {
                serde_json::json!({
                    "kernel": kernel.kernel,
                    "architecture": architecture,
                    "registers": kernel.registers,
                    "spilled_bytes": kernel.spilled_bytes,
                    "stack_bytes": kernel.stack_bytes,
                    "shared_bytes": kernel.shared_bytes,
                    "occupancy": kernel.occupancy,
                })
            }));
        }
    }
    output::print(serde_json::Value::from(report))
}

pub fn run(json: bool) -> Result<()> {
    let count = Gpu::count();
    let has_driver = !matches!(count, Err(CudaError::NoDriver));
    let gpus = *count.as_ref().unwrap_or(&0);
    let needs_backend = gpus > 0 && !Gpu::are_emulated();
    nvrtc::prefer_folder(&cuda::wheel_folder("cu13"));
    let mut checks = vec![
        check(
            "CUDA backend",
            needs_backend,
            cuda::load().map(|()| "loads".into()).map_err(Into::into),
        ),
        check("libtorch", true, libtorch()),
        check("CPU", gpus == 0, cpu()),
        check("shared memory", true, shared_memory()),
        check(
            "driver",
            has_driver,
            count.map(|count| format!("{count} GPUs visible")).map_err(Into::into),
        ),
        check(
            "NVRTC",
            gpus > 0,
            nvrtc::version().map(|(major, minor)| format!("{major}.{minor}")).map_err(Into::into),
        ),
        check("NCCL", gpus > 1, nhop_dist::nccl_version().map_err(Into::into)),
        check("/dev/shm", gpus > 1, dev_shm()),
    ];
    // The backend had to load before any other use of libtorch, but reads better after the driver.
    checks[..5].rotate_left(1);
    checks.extend((0..gpus).map(|index| check(format!("GPU {index}"), true, gpu(index))));

    let wrong = checks.iter().filter(|check| check.status == Status::Wrong).count();
    if json {
        output::print(serde_json::json!({ "ok": wrong == 0, "gpus": gpus, "checks": checks }))?;
    } else {
        for Check { name, status, detail } in &checks {
            output::print(format!(
                "{:7}{name:15}{detail}",
                ["ok", "absent", "WRONG"][*status as usize]
            ))?;
        }
    }
    ensure!(wrong == 0, "{wrong} of the checks found something wrong");
    Ok(())
}
